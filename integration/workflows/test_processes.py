import multiprocessing
from multiprocessing import shared_memory

import pytest


@pytest.fixture(params=["fork", "spawn", "forkserver"])
def context(request):
    return multiprocessing.get_context(request.param)


def fill(name):
    memory = shared_memory.SharedMemory(name)
    memory.buf[0] = 42


def test_a_pool(context):
    with context.Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]


def test_a_manager(context, tmp_path):
    with context.Manager() as manager:
        assert manager.dict(path=tmp_path)["path"].is_dir()


def test_shared_memory(context):
    memory = shared_memory.SharedMemory(create=True, size=1)
    child = context.Process(target=fill, args=[memory.name])
    child.start()
    child.join()
    assert memory.buf[0] == 42
    memory.unlink()
