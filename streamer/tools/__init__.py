"""The commands that are built on the engine: replay, evaluate, the demo and the state tools."""
