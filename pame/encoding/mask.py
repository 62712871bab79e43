"""Who attends to whom (Eq. 6)."""

from torch import Tensor

from pame.encoding.tokens import Role, Tokens


def attention_mask(queries: Tokens, keys: Tokens, control: bool) -> Tensor:
    """[Q, K], true where a query may attend to a key. Without `control`: all of its path from the root."""
    same_tree = queries.tree[:, None] == keys.tree
    # A turn and each branch that answers it are segments of their own.
    same_segment = (queries.turn[:, None] == keys.turn) & (queries.in_branch[:, None] == keys.in_branch)
    same_segment &= queries.branch[:, None] == keys.branch
    earlier_trunk = same_tree & ~keys.in_branch & (keys.turn <= queries.turn[:, None])
    on_path = (earlier_trunk | same_segment) & (keys.position <= queries.position[:, None])
    if not control:
        return on_path
    is_root = keys.role == Role.BOS
    for_text = on_path & (keys.is_text | same_segment)
    for_controls = same_segment & ~keys.is_text & (queries.role != Role.BOS)[:, None]
    return (same_tree & is_root) | for_text.where(queries.is_text[:, None], for_controls)
