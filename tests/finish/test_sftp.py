"""`output_path` as an sftp:// URL, against a real SFTP server on loopback."""

import asyncio
import json
import threading

import asyncssh
import pytest

from tests.finish.test_storage import launch, report


class _Server(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return (username, password) == ("me", "secret")


@pytest.fixture
def port():
    async def listen():
        keys = [asyncssh.generate_private_key("ssh-ed25519")]
        return await asyncssh.listen(
            "127.0.0.1", 0, server_factory=_Server, server_host_keys=keys, sftp_factory=True
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    (thread := threading.Thread(target=loop.run_forever)).start()
    yield server.get_port()
    loop.call_soon_threadsafe(server.close)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_a_run_is_uploaded_and_read_back(tmp_path, port, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # no keys of the user's are tried
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    url = f"sftp://me:secret@127.0.0.1:{port}{tmp_path}/remote"
    result = launch(tmp_path, "python job.py; python job.py", "train(8)", url=url, run_id="mine")
    assert (result.stderr.count("/remote/mine/report.html"), "secret" in result.stderr) == (2, False), (
        result.stderr
    )
    summary = json.loads((tmp_path / "remote/mine/summary.json").read_text())
    assert [process["steps"]["count"] for process in summary["processes"]] == [8, 8]
    assert json.loads(report(url, "--format", "json").stdout) == summary
