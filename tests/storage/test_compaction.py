"""The collector takes the ring of tensors out of the logs of processes that have ended."""

import sys

from harness import GIB, MIB
from harness.lab import only, parse

# Each worker's log is over 6 MiB while it lives, so two would fill the tensors' share of this cap.
CAP = {"GPUTRACE_RUN_MIB": 12}
WORKERS = """
    import glob
    from gputrace._collector import Collector
    def log_size(pid): return os.path.getsize(*glob.glob(f"{os.environ['GPUTRACE_DIR']}/{pid}-*"))
    def work(ending):
        worker = Worker()
        worker.ask("exec('import tensors', globals())")
        worker.ask("tensors.make(MIB), tensors.churn(70_000, GIB)")
        worker.tell(ending), worker.process.wait()
        return worker.pid
    def let_collector_look():
        # It looks at the run before each answer.
        for _ in range(2): Collector.shared().ask("sample")
"""


def test_processes_that_have_ended_give_their_room_back_and_keep_their_figures(lab):
    code = """
    sizes = []
    for ending in ["sys.exit()", "os._exit(0)", "os.kill(os.getpid(), 9)"]:
        pid = work(ending)
        let_collector_look(), sizes.append(log_size(pid))
    say(sizes=sizes)
    """
    run = lab.run(sys.executable, lab.script(WORKERS + code), env=CAP).succeeded()
    assert max(run.said.sizes) < 64 << 10
    lab.gputrace("pack", run.directory, "-o", "run.gtpack").succeeded()
    packed = parse(lab.gputrace("check", "run.gtpack", "--format=json").succeeded().out)
    for report in (run.report, packed):
        workers = [process for process in report.processes if process.tensor_sites]
        assert (len(workers), report.verdict) == (3, "clean")
        for sites in (worker.tensor_sites for worker in workers):
            assert sum(site.total_allocations for site in sites) == 70_002
            assert sum(site.bytes_at_peak for site in sites) == GIB + MIB
            assert only(site.held_bytes for site in sites if site.held_bytes) == MIB


def test_no_log_is_replaced_under_a_command_that_is_reading_the_run(lab):
    code = """
    holder = Worker()
    holder.ask("start()")
    waiting = subprocess.Popen(["gputrace", "wait"], stderr=subprocess.PIPE)
    waiting.stderr.readline()
    pid = work("sys.exit()")
    let_collector_look(), say(during=log_size(pid))
    holder.stop(), waiting.wait(), let_collector_look(), say(after=log_size(pid))
    """
    run = lab.run(sys.executable, lab.script(WORKERS + code), env=CAP).succeeded()
    assert run.said.after < 64 << 10 < 6 * MIB < run.said.during
