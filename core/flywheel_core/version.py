VERSION = "0.2.0"


def system_name() -> str:
    """Name this system and processor as a release's files do, such as `linux-x86_64`."""
    import platform

    system, processor = platform.system().lower(), platform.machine().lower()
    processor = {"amd64": "x86_64", "aarch64": "arm64"}.get(processor, processor)
    if system == "windows":
        return "windows-x86_64"  # On Arm too, which runs it.
    return f"{'macos' if system == 'darwin' else system}-{processor}"
