"""The CPU cores that this process may use. PyTorch is not imported, so that an ONNX model can ask too."""


def cpu_count() -> int:
    """Follows the process's affinity and a container's quota, which `os.cpu_count` ignores."""
    import joblib

    return joblib.cpu_count()
