PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL = $(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends

.PHONY: install demo test lint soak long-test state-test weeks-test service-test chat-test slurm-test gpu-check benchmark browser

install: $(READY)

# pip would compile on one core, the libraries' own tests too. Like pip, this passes over files that do not compile.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev,s3]'
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x /tests/ .venv/lib || true
	touch $@

demo: $(READY)
	$(BIN)/stagetune demo

# Three workers keep two cores busy, since one is mostly waiting for a server or a signal.
test: $(READY) browser
	$(BIN)/pytest --numprocesses 3 --dist loadgroup

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(READY)
	$(BIN)/pytest -m slow tests/slow/test_soak.py

long-test: $(READY)
	$(BIN)/pytest -m slow --numprocesses 2 --ignore tests/slow --ignore tests/devices --ignore tests/forecasting/live \
		--ignore tests/service --ignore tests/notebook

state-test: $(READY)
	$(BIN)/pytest -m slow --numprocesses 2 tests/forecasting/live/test_state_machine.py

weeks-test: $(READY)
	$(BIN)/pytest -m slow tests/slow/test_weeks.py

service-test: $(READY) browser
	$(BIN)/pytest -m slow tests/service tests/notebook

chat-test: $(READY)
	$(BIN)/pytest -m slow tests/slow/test_chat_model.py

slurm-test: $(READY)
	which slurmctld slurmd srun munged ip >/dev/null || { $(APT_INSTALL) slurmctld slurmd slurm-client munge iproute2; }
	$(SUDO) bash tests/slow/slurm_cluster.sh $(BIN)/pytest -m slow tests/slow/test_slurm.py

gpu-check: $(READY)
	$(BIN)/python -m benchmarks.gpu_check
	$(BIN)/pytest -m slow --numprocesses auto --maxprocesses 12 tests/devices

benchmark: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks $(if $(UPSTREAM),--upstream '$(UPSTREAM)') $(if $(BARS),--bars '$(BARS)')

browser:
	@command -v chromium >/dev/null || ! command -v apt-get >/dev/null || { $(APT_INSTALL) chromium fonts-dejavu-core; }
