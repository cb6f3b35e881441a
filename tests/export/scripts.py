# On a busy machine, a healthy tracker can take longer than a job would wait.
PATIENT = """
import envprof.export.exports
envprof.export.exports.WAIT_S = 200
"""


def said(result):
    """envprof's lines on stderr."""
    return [line for line in result.stderr.splitlines() if line.startswith("envprof: ")]
