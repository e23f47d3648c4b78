"""The multilinear blend of a cell's corners, for one point."""

from collections.abc import Callable, Sequence

from jaxtyping import Array, Float, Int

Located = tuple[Int[Array, ""], Float[Array, ""]]


def multilinear(
    corner: Callable[[tuple[Array, ...]], Float[Array, ""]], located: Sequence[Located]
) -> Float[Array, ""]:
    """The sum over a cell's corners of `corner(indices)` times the product of the axes' weights.

    `located` holds each axis's (cell, share), as from `Axis.locate`. Corners must be finite. A share
    of exactly 0 or 1 gives exactly that corner, however large the other is.
    """

    def blend(chosen: tuple[Array, ...]) -> Array:
        if len(chosen) == len(located):
            return corner(chosen)
        cell, share = located[len(chosen)]
        return (1 - share) * blend((*chosen, cell)) + share * blend((*chosen, cell + 1))

    return blend(())
