"""Reading another thread's stack while the collector runs finalizers that let go of the GIL."""

JOB = """
import gc, threading, time
from envprof.capture.runtime.interpreter import stack_of

class Garbage:
    def __del__(self):
        time.sleep(0.0002)

def narrow(depth):
    narrow(depth - 1) if depth else time.sleep(0.00005)

def wide(depth, a=1, b=2, c=3, d=4):
    wide(depth - 1) if depth else time.sleep(0.00005)

def work():
    while not done:
        narrow(30)
        wide(40)

done, outermost = False, set()
thread = threading.Thread(target=work, daemon=True)
thread.start()
gc.set_threshold(20)
for _ in range(1500):
    gc.collect(0)
    garbage = Garbage()
    garbage.itself = garbage
    del garbage
    outermost.add(stack_of(thread.ident)[-1][2])
done = True
thread.join()
print(*outermost, gc.isenabled())
"""


def test_a_collection_cannot_corrupt_the_stack_being_read(jobs):
    assert jobs.run(JOB, options=False).stdout == "_bootstrap True\n"
