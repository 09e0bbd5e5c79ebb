import dataclasses
import json
import multiprocessing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import tvm_ops
from tvm_ops.cli import main
from tvm_ops.targets import CPUS
from tvm_ops.tuning_logs import decisions, log
from tvm_ops.tuning_logs.machine import Machine
from tvm_ops.tuning_logs.record import Record, Setting, Status

FORMAT_1 = Path(__file__).with_name("format_1.jsonl")
MACHINE = Machine("GenuineIntel family 6 model 85", "x86-avx2", "fp32", 4)


def record(second, workload="w", status=Status.TIMED):
    when = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=second)
    return Record(MACHINE, workload, Setting.of("matmul", {"block": second}), status, 0.001, 1.5, when)


def line(**changes):
    return json.dumps(record(9).as_json() | changes).encode()


@pytest.fixture
def path(tmp_path):
    log.append(path := tmp_path / "log.jsonl", [record(1), record(2)])
    return path


def test_format_1_is_read(caplog):
    failed, timed, chosen, *_ = log.read(FORMAT_1)
    assert (failed.status, failed.seconds, timed.status) == (Status.CRASHED, None, Status.TIMED)
    assert (chosen.machine, chosen.status, chosen.seconds, chosen.speedup) == (MACHINE, Status.CHOSEN, 0.001, 1.25)
    assert dict(chosen.setting.knobs)["tile.rows"] == 3
    assert not caplog.text


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\n\xef\xbb\xbf"),
        lambda text: b"\n" + text.replace(b"\n", b"\n \t\n"),
        lambda text: text.rstrip(),
        lambda text: text + text,
        lambda text: text.replace(b'"fused"', b'"new in a later release": [1], "fused"'),
    ],
    ids=["Windows", "byte order marks", "blank lines", "no last line end", "repeated", "more keys"],
)
def test_harmless_changes(path, change, caplog):
    path.write_bytes(change(path.read_bytes()))
    log.append(path, [record(3)])
    assert log.read(path) == [record(1), record(2), record(3)]
    assert not caplog.text


def test_a_log_may_be_cut_anywhere(path):
    text = path.read_bytes()
    for length in range(0, len(text), 3):
        path.write_bytes(text[:length])
        whole = [record(1), record(2)][: text[: length + 1].count(b"\n")]
        assert log.read(path) == whole
        log.append(path, [record(3)])
        assert log.read(path) == [*whole, record(3)]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (line(format=2), "upgrade tvm-ops"),
        (line(knobs={"block": [1]}), "'block' is of the wrong type"),
        (line(machine={}), "'processor' is missing"),
        (line(speedup=0), "positive"),
        (line(seconds=float("nan")), "positive"),
        (line(when="yesterday"), "yesterday"),
        (b"[1]", "not a JSON object"),
        (b"[" * 100_000, "not JSON"),
        (b"__import__('sys').exit()", "not JSON"),
        (b"\xff\xfe", "UTF-8"),
    ],
    ids=range(10),
)
def test_a_bad_line_is_skipped_with_a_notice(path, bad, reason, caplog):
    path.write_bytes(path.read_bytes() + bad)
    assert log.read(path) == [record(1), record(2)]
    assert "line 3" in caplog.text and reason in caplog.text


def test_no_damage_makes_the_reader_raise(path):
    text, rng = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(0)
    for _ in range(500):
        damaged = text.copy()
        damaged[rng.integers(len(text) // 2 + 1, len(text), 2)] = rng.choice([*b'0-9e."{}[],:tn \xff'], 2)
        path.write_bytes(damaged.tobytes())
        assert record(1) in log.read(path)


def test_what_is_no_log_is_refused(path):
    path.write_bytes(path.read_text().encode("utf-16"))
    with pytest.raises(tvm_ops.Error, match=r"not a tuning log .* UTF-8"):
        log.read(path)
    path.write_text(json.dumps(record(1).as_json(), indent=2))
    with pytest.raises(tvm_ops.Error, match="not a tuning log"):
        log.read(path)
    with pytest.raises(tvm_ops.Error, match="cannot read"):
        log.read(path.with_name("missing"))


def append_many(path, writer):
    for second in range(100):
        log.append(path, [record(second, f"{writer}" * 9000)])
        if second % 25 == writer:
            log.merge([], path)


def test_processes_append_and_merge_at_once(path, caplog):
    writers = [multiprocessing.get_context("fork").Process(target=append_many, args=(path, n)) for n in range(3)]
    for each in writers:
        each.start()
    for each in writers:
        each.join()
    assert len(log.read(path)) == 302 and not caplog.text


def test_merge_and_prune(path, tmp_path):
    choices = [record(3, "w", Status.CHOSEN), record(4, "v", Status.CHOSEN), record(5, "w", Status.CHOSEN)]
    elsewhere = dataclasses.replace(choices[0], machine=dataclasses.replace(MACHINE, threads=1))
    log.append(other := tmp_path / "other.jsonl", [choices[2], record(2), choices[1], elsewhere])
    log.append(output := tmp_path / "all.jsonl", choices[:1])
    output.write_bytes(output.read_bytes() + line(later="kept"))
    assert main(["logs", "merge", str(path), str(other), "-o", str(output)]) == 0
    assert set(log.read(output)) == {record(1), record(2), *choices, elsewhere, record(9)}
    assert output.read_text().count("\n") == 7 and '"later": "kept"' in output.read_text()
    assert main(["logs", "prune", str(output)]) == 0
    assert log.read(output) == [elsewhere, *choices[1:]]
    assert main(["logs", "prune", str(tmp_path / "missing")]) == 1


def test_records_of_a_later_format_are_never_dropped(path):
    path.write_bytes(text := path.read_bytes() + line(format=2))
    with pytest.raises(tvm_ops.Error, match="upgrade"):
        log.merge([], path, prunes=True)
    assert path.read_bytes() == text


def test_the_shipped_logs_are_sound(caplog):
    for path in decisions.SHIPPED.glob("*.jsonl"):
        assert all(each.status == Status.CHOSEN and each.seconds for each in log.read(path))
    assert not caplog.text


def test_kinds_of_cpu():
    x86 = "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: 85\nmodel name\t: Xeon\npower management:\n\n"
    assert Machine.of(CPUS["x86-avx2"], 4 * x86, 4) == MACHINE
    arm = "".join(f"CPU implementer\t: 0x41\nCPU part\t: {part}\n\n" for part in ("0xd0b", "0xd05", "0xd05"))
    assert (
        Machine.of(CPUS["arm-neon"], arm + "Model\t: A board\n", 3).processor
        == "implementer 0x41 part 0xd05 + implementer 0x41 part 0xd0b"
    )
