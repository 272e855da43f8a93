"""Fetch a file from the Hugging Face hub, into the hub's own cache."""

from pathlib import Path

from ...traces.errors import UserError, require


def hub_file(repo: str, name: str, *, kind: str = "model", otherwise: str) -> Path:
    """`otherwise` tells the user how to do without the hub."""
    try:
        require("huggingface_hub", extra="hub", purpose=f"Fetching {repo}")
    except UserError as error:
        raise UserError(f"{error}\n{otherwise}") from None
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, name, repo_type=kind))
    except Exception as error:  # The hub's errors share no base class.
        reason = str(error).strip().split("\n")[0].split(". ")[0]
        raise UserError(f"Cannot fetch {name} of {repo} from the hub: {reason}.\n{otherwise}") from error
