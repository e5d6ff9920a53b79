"""The few collectives that the package uses. All run on the CPU, so none waits for a GPU."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from grada_mm.errors import GradaError, unknown
from grada_mm.utils.hardware import Hardware
from grada_mm.utils.network import gloo_environment
from grada_mm.utils.process import environment

# Ranks may reach a collective far apart, after decoding a dataset. A dead one is noticed at once all the same.
_PATIENCE = timedelta(hours=2)
_FROM_SLURM = {'RANK': 'SLURM_PROCID', 'WORLD_SIZE': 'SLURM_NTASKS', 'LOCAL_RANK': 'SLURM_LOCALID'}
_LOST = re.compile('(closed|reset) by (remote )?peer|broken pipe|remote process exited', re.IGNORECASE)
_host_groups: dict[Any, Any] = {}  # for the default group, while it lasts


def found_launcher() -> str:
    """For a command without `--launcher`: whether torchrun started this process beside others."""
    return 'pytorch' if 'RANK' in os.environ and os.environ.get('WORLD_SIZE', '1') != '1' else 'none'


def read_launcher(launcher: str) -> None:
    """Have the rank and the first node in the environment, as torchrun leaves them, before any group is started."""
    if launcher not in ('none', 'pytorch', 'slurm'):
        raise unknown('launcher', launcher, ('none', 'pytorch', 'slurm'))
    if launcher == 'pytorch' and 'RANK' not in os.environ:
        raise GradaError('--launcher pytorch needs torchrun: start the run with tools/dist_train.sh or dist_test.sh.')
    if launcher != 'slurm':
        return
    if 'SLURM_PROCID' not in os.environ:
        raise GradaError('--launcher slurm needs srun: start the run with tools/slurm_train.sh.')
    os.environ.update({ours: os.environ.get(theirs, '0') for ours, theirs in _FROM_SLURM.items()})
    os.environ.setdefault('MASTER_PORT', '29500')
    if 'MASTER_ADDR' not in os.environ:
        os.environ['MASTER_ADDR'] = _first_node(os.environ['SLURM_NODELIST'])


def _first_node(nodes: str) -> str:
    try:
        return subprocess.check_output(['scontrol', 'show', 'hostname', nodes], text=True).split()[0]
    except (OSError, IndexError, subprocess.CalledProcessError) as error:
        raise GradaError(f'scontrol did not name the first node of {nodes} ({error}). Set MASTER_ADDR.') from error


def _host_group() -> Any:
    """Made by the first collective where the default group is MMEngine's or the user's."""

    def exchange(text: str) -> list[str]:
        texts = [text] * ranks()
        dist.all_gather_object(texts, text)
        return texts

    if dist.group.WORLD not in _host_groups:
        with environment(**gloo_environment(exchange)):
            _open_host_group()
    return _host_groups[dist.group.WORLD]


def _open_host_group() -> None:
    _host_groups.clear()
    _host_groups[dist.group.WORLD] = dist.new_group(backend='gloo', timeout=_PATIENCE)


def _join(backend: str) -> None:
    """MMEngine's launchers fail without a GPU, and always choose NCCL with one."""
    store, own, count = next(dist.rendezvous('env://'))

    def exchange(text: str) -> list[str]:
        store.set(f'grada_mm/{own}', text)
        return [store.get(f'grada_mm/{other}').decode() for other in range(count)]

    with environment(**gloo_environment(exchange)):
        dist.init_process_group(backend, store=dist.PrefixStore('ranks', store), rank=own, world_size=count)
        _open_host_group()


@contextmanager
def process_group(launcher: str, hardware: Hardware) -> Iterator[None]:
    """Join the other ranks for the block, unless the caller has."""
    read_launcher(launcher)
    if launcher == 'none' or dist.is_initialized():
        yield
        return
    backend = hardware.claim_device(int(os.environ.get('LOCAL_RANK', 0)))
    try:
        _join(backend)
    except (RuntimeError, ValueError) as error:
        place = f'{os.environ.get("MASTER_ADDR")}:{os.environ.get("MASTER_PORT")}'
        raise GradaError(
            f'The ranks could not meet at {place}: {error}\n'
            'Check MASTER_ADDR, that the port is free, and that every node was started and can reach it.'
        ) from error
    try:
        yield
        gather(None)
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and 'gloo' not in str(error):
            raise
        cause = 'Lost another rank' if _LOST.search(str(error)) else 'Communication between the ranks failed'
        raise GradaError(f'{cause}; continue from the last checkpoint with --resume. ({error})') from error
    _host_groups.clear()
    dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def ranks() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gather[T](value: T) -> list[T]:
    """Every rank's value, on every rank."""
    values = [value] * ranks()
    if len(values) > 1:
        dist.all_gather_object(values, value, group=_host_group())
    return values


def on_first_rank[T](work: Callable[[], T]) -> T:
    """The first rank does the work, and all get its result or its refusal."""
    if ranks() == 1:
        return work()
    outcome: Any = None
    try:
        outcome = None if rank() else work()
    except GradaError as error:
        outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, GradaError):
        raise outcome
    return outcome


def all_reduce_max(value: int) -> int:
    if ranks() == 1:
        return value
    shared = torch.tensor(value)
    dist.all_reduce(shared, dist.ReduceOp.MAX, group=_host_group())
    return int(shared)


def share_buffers(module: torch.nn.Module) -> None:
    """Give every rank the first one's BatchNorm statistics, so that all predict alike."""
    if ranks() > 1:
        for buffer in module.buffers():
            dist.broadcast(buffer, 0)
