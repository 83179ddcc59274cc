"""Memory, from the lifetimes of the storages that operators make. It needs no real memory, so it works on meta."""
