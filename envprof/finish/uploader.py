"""The process that `upload` starts. It reads a request, uploads the run, and prints the reply."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

import msgspec

from envprof.finish.upload import Reply, Request
from envprof.store import remote
from envprof.store.folder import RunFolder


def serve(request: Request) -> Reply:
    run, sender = RunFolder(Path(os.fsdecode(request.run_path))), request.sender
    storage = remote.Storage(request.url)
    place = request.place or storage.find_place(sender)
    for name in request.processes:
        storage.put_process(run.process(name), place, sender)
    if request.latest:
        storage.mark_latest(place)
    if not request.ended or not storage.all_ended(place, sender, request.ended):
        return Reply(place=place)
    from envprof.finish import publish
    from envprof.report import brief

    with tempfile.TemporaryDirectory(prefix="envprof-") as scratch:
        whole = storage.fetch(place.run_id, Path(scratch), traces=False)
        summary = publish.save_run(whole, traces=False)
        storage.put_reports(whole, place)
    if not storage.first(place, "told"):
        return Reply(place=place)
    saved = storage.shown(f"{place.run_id}/report.html")
    return Reply(place=place, brief=brief.render(summary, saved=saved, said=request.said))


def main() -> None:
    request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Request)
    try:
        reply = serve(request)
    except Exception as error:  # each driver has errors of its own
        reply = Reply(error=remote.described(error, request.url))
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(reply) + b"\n")
    sys.stdout.flush()
    os._exit(0)  # a driver's threads and sessions can take long to close
