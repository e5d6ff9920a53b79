"""grada-mm commands in processes of their own, forked from a server that has done the slow imports once."""

import multiprocessing
import os
import sys
import tempfile

from helpers import free_port

_CONTEXT = multiprocessing.get_context('forkserver')
_CONTEXT.set_forkserver_preload(
    ['torch._dynamo', 'grada_mm.apis.train', 'grada_mm.apis.test', 'grada_mm.engine.runner', 'grada_mm.engine.hooks']
)


def _main(words, env, output):
    os.environ.update(env)
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())
    from grada_mm.cli.main import main

    main(words)


def run_together(words, envs):
    """The command once for each environment, at the same time. Returns each one's exit code and output."""
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [tempfile.mkstemp(dir=scratch) for _ in envs]
        processes = [
            _CONTEXT.Process(target=_main, args=(list(map(str, words)), os.environ | env, path))
            for env, (_, path) in zip(envs, outputs, strict=True)
        ]
        for process in processes:
            process.start()
        results = []
        for process, (descriptor, _) in zip(processes, outputs, strict=True):
            process.join(200)
            process.kill()
            with open(descriptor) as file:
                results.append((process.exitcode, file.read()))
        return results


def run_alone(*words, env=None):
    return run_together(words, [env or {}])[0]


def run_on_two_ranks(*words):
    """In the environment that torchrun gives two nodes."""
    shared = {'MASTER_ADDR': '127.0.0.1', 'MASTER_PORT': str(free_port()), 'WORLD_SIZE': '2', 'LOCAL_RANK': '0'}
    return run_together([*words, '--launcher', 'pytorch'], [shared | {'RANK': str(rank)} for rank in range(2)])
