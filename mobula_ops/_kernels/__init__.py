"""From a Python call to a compiled function: binding, checking, specialising and packing."""
