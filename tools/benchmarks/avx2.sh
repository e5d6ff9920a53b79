#!/usr/bin/env bash
# usage: bash tools/benchmarks/avx2.sh COMMAND...
# Runs it with PyTorch, oneDNN and MKL held to AVX2, as on an older CPU. onnxruntime has no such switch.
ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 exec "$@"
