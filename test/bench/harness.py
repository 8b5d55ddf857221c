"""Timing and reporting for the benchmark."""

import contextlib
import resource
import statistics
import subprocess
import threading
import time

from support.cluster import eventually, free_port, private_megabytes

results = []


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(rounds, **works):
    """Interleaves the contenders, so that a slow spell of the machine falls on all alike."""
    samples = [{name: work() for name, work in works.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in works}


def report(work, ours, baseline="", target="", met=None):
    results.append(met)
    verdict = {True: "met", False: "MISSED", None: ""}[met]
    print(f"| {work} | {ours} | {baseline} | {target} | {verdict} |", flush=True)


def wait(db, sync):
    assert db.value("SELECT syncline.wait(%s, '20 minutes')", sync), db("TABLE syncline.status")


def worker_pid(db):
    return db.value(
        "SELECT pid FROM pg_stat_activity WHERE backend_type = 'syncline worker' AND datname = current_database()"
    )


def worker_megabytes(db):
    return private_megabytes(worker_pid(db))


def peak_megabytes(pids, work):
    """The most private memory that each of the processes had during the work."""
    thread = threading.Thread(target=work)
    thread.start()
    samples = []
    while thread.is_alive():
        samples.append([private_megabytes(pid) for pid in pids])
        time.sleep(0.005)
    return [max(of_one) for of_one in zip(*samples, strict=True)]


@contextlib.contextmanager
def nginx(directory, answer="return 204;", http="", tls=None):
    listen = f" ssl; ssl_certificate_key {tls[0]}; ssl_certificate {tls[1]}" if tls else ""
    port = free_port()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # pg_net opens a connection for each call
    paths = "".join(
        f"{kind}_temp_path {directory}/nginx;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (
        directory / "nginx.conf"
    ).write_text(f"""daemon off; master_process off; pid {directory}/nginx.pid; events {{ worker_connections 16384; }}
        http {{ access_log off; {paths} keepalive_requests 100000000; {http} server {{ listen 127.0.0.1:{port} backlog=4096{listen}; {answer} }} }}""")
    with subprocess.Popen(["/usr/sbin/nginx", "-e", "stderr", "-c", directory / "nginx.conf"]) as server:
        try:
            eventually((directory / "nginx.pid").exists)
            yield f"{'https' if tls else 'http'}://127.0.0.1:{port}/"
        finally:
            server.terminate()
