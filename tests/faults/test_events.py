import subprocess
import sys

from stagetune.tasks.runtime.launch.launcher import whole_lines

WRITER = """
import sys
with open(sys.argv[1], "ab", buffering=0) as file:
    for number in range(30_000):
        file.write(b"line ")
        file.write(b"%d\\n" % number)
"""


def test_an_event_that_is_read_while_it_is_written_arrives_whole(tmp_path):
    file = tmp_path / "events"
    file.touch()
    lines, read, is_last = [], 0, False
    with subprocess.Popen([sys.executable, "-c", WRITER, file]) as writer:
        while not is_last:
            is_last = writer.poll() is not None
            new = whole_lines(file, read)
            lines += new
            read += sum(map(len, new))
    assert lines == [b"line %d\n" % number for number in range(30_000)]
