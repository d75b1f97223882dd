"""Where an encoder's files come from: the Hugging Face hub, or a folder."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

from siteblind.errors import ModelError

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "pytorch_model_vision.bin")
LONGEST_WAIT_S = 24 * 60 * 60


def limit_hub_wait() -> None:
    """Cap the hub's timeout. Users of a mirror often set it to years, which overflows when httpcore2 connects."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT_S)


@dataclass(frozen=True)
class Store:
    repository: str
    folder: Path | None = None
    """If there is a folder, the hub is never contacted."""
    revision: str | None = None

    def find(self, name: str) -> Path | None:
        if self.folder:
            return self.folder / name if (self.folder / name).is_file() else None
        try:
            cached = try_to_load_from_cache(
                self.repository, name, revision=self.revision
            )  # With an answer at hand, the hub is not contacted.
            if cached is not None:
                return Path(cached) if isinstance(cached, str) else None
            limit_hub_wait()
            return Path(hf_hub_download(self.repository, name, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.GatedRepoError as error:
            raise ModelError(self._how_to_get_access()) from error
        except PermissionError as error:
            raise ModelError(f"Cannot write to {error.filename}; set HF_HOME to a folder of your own.") from error
        except (OSError, errors.HFValidationError) as error:
            raise ModelError(
                f"Cannot download {self.repository} from Hugging Face ({type(error).__name__}); check its name and the "
                f"connection, or give a folder with its files as `weights=`."
            ) from error

    def require(self, *names: str) -> Path:
        """Return the first of these files that exists."""
        found = next(filter(None, map(self.find, names)), None)
        if found is None:
            raise ModelError(
                f"{self.folder or self.repository} has no {names[0]}; give a folder that does as `weights=`."
            )
        return found

    def weights(self, preferred: str, gated: bool = False) -> Path:
        try:
            # In a folder, safetensors come first, as they hold nothing but numbers. But beside a file with a name of
            # its own, they are another model's: TITAN's folder has its slide model and the tile encoder.
            first = WEIGHT_FILES[0] if self.folder and preferred in WEIGHT_FILES else preferred
            return self.require(*dict.fromkeys([first, preferred, *WEIGHT_FILES]))
        except ModelError as error:
            if gated and not self.folder:
                raise ModelError(self._how_to_get_access()) from error
            raise

    def _how_to_get_access(self) -> str:
        return (
            f"{self.repository} is gated and could not be downloaded. Ask for access at "
            f"https://huggingface.co/{self.repository} and run `hf auth login`, "
            f"or give a folder with its files as `weights=`."
        )
