"""Cut in two steps each reduction that has too few results to share out."""

from __future__ import annotations

import functools

from portops._fuse.kernel import Target
from portops._graph.graph import Kind, Node


def _fastest_axes(nodes: list[Node]) -> dict[Node, set[int]]:
    """Return for each node the axes along which the whole arrays behind it lie closest in memory.

    No kernel is laid out yet, so this follows the arguments alone. It may find no axis.
    """
    found: dict[Node, set[int]] = {}
    for node in nodes:
        whole = [source for source in node.inputs if source.size == node.size]
        axes = set()
        if node.kind in (Kind.INPUT, Kind.CAPTURED):
            strides = node.attr[1] if node.kind is Kind.INPUT else node.attr.strides
            moving = [(abs(step), at) for at, step in enumerate(strides) if node.shape[at] > 1]
            axes = {min(moving)[1]} if moving and min(moving)[0] else set()
        elif node.kind is Kind.SLICE:
            axes = {at for at in found[node.inputs[0]] if node.shape[at] > 1}
        elif node.kind is Kind.AXES:
            axes = {node.attr[at] for source in whole for at in found[source]}
        elif node.kind is Kind.MAP:
            axes = {at + len(node.shape) - len(x.shape) for x in whole for at in found[x]}
        elif node.size > 1:
            axes = {_last_axis(node)}
        found[node] = axes
    return found


def _last_axis(node: Node) -> int:
    return max([at for at, size in enumerate(node.shape) if size != 1])


def in_two_steps(nodes: list[Node], target: Target) -> tuple[list[Node], dict[Node, int]]:
    """Put a partial reduction before each one that needs it. Also return their numbers of chunks.

    This rewires the graph, which is scheduled again if the function has looked at a constant.
    """
    fastest_axes = functools.cache(lambda: _fastest_axes(nodes))
    result, chunks_of = [], {}
    for node in nodes:
        if node.kind is Kind.REDUCE and (chunks := node.shape[node.attr[1][0]]) > 1:
            chunks_of[node] = chunks
        elif node.kind is Kind.REDUCE and node.inputs[0] not in chunks_of:
            (name, axes), (source,) = node.attr, node.inputs
            sizes = node.size, source.size // node.size
            chunks = target.chunks(*sizes, along_rows=True)
            if chunks != (in_columns := target.chunks(*sizes, along_rows=False)):
                fastest = fastest_axes()[source] or {_last_axis(source)}
                chunks = chunks if fastest.issubset(axes) else in_columns
            if chunks > 1:
                partial_shape = (*node.shape[: axes[0]], chunks, *node.shape[axes[0] + 1 :])
                partial = Node(
                    node.kind, node.inputs, node.attr, partial_shape, node.dtype, node.order - 0.5
                )
                node.inputs, node.attr = (partial,), (name, axes[:1])
                chunks_of[partial] = chunks
                result.append(partial)
        result.append(node)
    return result, chunks_of
