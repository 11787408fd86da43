"""How Codex merges a profile with its parents."""

from __future__ import annotations

from pysbx.policy.nodes import Node


class Layers:
    """The values that a profile and its parents give to one key, the furthest parent's first."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes

    @property
    def last(self) -> Node:
        return self.nodes[-1]

    def members(self) -> dict[str, Layers]:
        """Merge the tables. A plain value replaces a whole table, and a table a plain value."""
        merged: dict[str, Layers] = {}
        for table in self.nodes:
            for key, node in table.members().items():
                earlier = merged.get(key)
                if earlier and type(earlier.last.value) is type(node.value) is dict:
                    earlier.nodes.append(node)
                else:
                    merged[key] = Layers([node])
        return merged

    def __getitem__(self, key: str) -> Layers:
        return self.members().get(key, Layers([]))

    def is_true(self) -> bool:
        return bool(self.nodes) and self.last.to(bool)
