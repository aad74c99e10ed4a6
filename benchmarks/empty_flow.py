"""`python empty_flow.py TASKS`: the least that a Prefect flow of so many tasks in a row can cost."""

import sys

from prefect import flow, task


@task
def nothing() -> None:
    pass


@flow
def empty(tasks: int) -> None:
    before = []
    for _ in range(tasks):
        before = [nothing(wait_for=before, return_state=True)]


if __name__ == "__main__":
    empty(int(sys.argv[1]))
