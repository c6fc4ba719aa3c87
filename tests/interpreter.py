"""Settings of the interpreter that speed up a long test run, and change no result."""

import gc


def collect_less_often():
    """Spare the garbage collector thousands of passes over the tests and the libraries."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


def call_with_room(function, *args):
    """Call `function`, with half a megabyte set aside for the frames of the calls that it makes.

    CPython keeps frames in blocks of 16 kB, and frees a block as soon as it is empty. A loop whose
    calls cross the end of a block therefore makes two system calls in each round. This function's
    huge frame gets a block of a megabyte, and the later frames fill the rest of it.
    """
    return function(*args)


call_with_room.__code__ = call_with_room.__code__.replace(co_stacksize=1 << 16)
