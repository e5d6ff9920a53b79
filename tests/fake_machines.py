"""Hardware that is absent, as its capability queries would report it. Nothing here runs a kernel."""

import os

import torch

CUDA_13_KERNELS = ['sm_75', 'sm_80', 'sm_86', 'sm_90', 'sm_100', 'sm_120', 'compute_120']
CUDA_12_KERNELS = ['sm_50', 'sm_60', 'sm_70', 'sm_75', 'sm_80', 'sm_86', 'sm_90']
CAPABILITIES = {'K80': (3, 7), 'P100': (6, 0), 'GTX 1080': (6, 1), 'V100': (7, 0), 'T4': (7, 5), 'L4': (8, 9)}
CAPABILITIES |= {'RTX 5090': (12, 0), 'a later one': (13, 0)}


def fake_gpus(monkeypatch, *names, kernels=CUDA_13_KERNELS):
    """The GPUs that PyTorch sees. Returns a list of each one that was made the current."""
    current = [0]
    queries = {
        'is_available': lambda: bool(names),
        'device_count': lambda: len(names),
        'get_arch_list': lambda: kernels,
        'get_device_name': lambda index: names[index],
        'get_device_capability': lambda index: CAPABILITIES[names[index]],
        'current_device': lambda: current[-1],
        'set_device': current.append,
    }
    for name, answer in queries.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(torch.version, 'cuda', '13.0')
    monkeypatch.delenv('CUDA_VISIBLE_DEVICES', raising=False)
    return current


def fake_driver(monkeypatch, folder, version, *names):
    """An nvidia-smi that lists these cards. One from before version 510 knows no compute capability."""
    rows = ''.join(f'{name}, {version}.82.01\n' for name in names)
    full = ''.join(f'{name}, {version}.82.01, {".".join(map(str, CAPABILITIES[name]))}\n' for name in names)
    answer = f'printf "{full}"' if version >= 510 else 'exit 2'
    script = folder / 'nvidia-smi'
    script.write_text(f'#!/bin/sh\ncase $1 in *compute_cap*) {answer} ;; *) printf "{rows}" ;; esac\n')
    script.chmod(0o755)
    monkeypatch.setenv('PATH', f'{folder}{os.pathsep}{os.environ["PATH"]}')
