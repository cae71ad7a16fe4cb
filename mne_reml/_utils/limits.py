"""The largest inputs that are accepted. Each is well above real use."""

LIMITS = {
    "channels": 2_000,
    "source locations": 200_000,
    "components": 256,
    "draws": 1_000_000,
    "samples": 100_000,
    "output values (sources × samples)": 1_000_000_000,
}


def check_limit(what: str, count: int) -> None:
    """Refuse a count above its limit."""
    if count > LIMITS[what]:
        raise ValueError(f"Too many {what}: {count:,} is above the limit of {LIMITS[what]:,}.")
