"""A small language model on loopback, served by Ollama, for those who have no other."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from rich.filesize import decimal

from prefect_gitea.conda import DOWNLOADS, install
from prefect_gitea.deployments.local.programs import free_port, running
from prefect_gitea.errors import AgentError, UsageError

REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
CONTEXT_TOKENS = 8192
FILES = (
    "config.json",
    "generation_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
)
# A penalty on repeated tokens works against a model that must copy most of a file.
MODELFILE = '''\
FROM ./model.gguf
TEMPLATE """{{- range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER repeat_penalty 1
'''


@dataclass(frozen=True)
class LocalModel:
    base_url: str
    name: str
    context_tokens: int


@contextmanager
def local_model(
    console: Console, repository: str = REPOSITORY, folder: Path = DOWNLOADS / "models"
) -> Iterator[LocalModel]:
    """Serve a SmolLM2 model. It is downloaded and imported into `folder` the first time."""
    name = f"{repository.rpartition('/')[2].lower()}-q8_0"
    store, imported = folder / "ollama", folder / f"{name}.imported"
    host = f"127.0.0.1:{free_port()}"
    env = {
        "HOME": str(folder),  # Ollama writes a key pair there.
        "OLLAMA_HOST": host,
        "OLLAMA_MODELS": str(store),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_CONTEXT_LENGTH": str(CONTEXT_TOKENS),
        "OLLAMA_FLASH_ATTENTION": "1",
        # One slot that stays loaded keeps the last prompt, so a shared start is read only once.
        "OLLAMA_NUM_PARALLEL": "1",
        "OLLAMA_KEEP_ALIVE": "-1",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as server:
        with FileLock(folder / "lock"):
            if not imported.exists():
                _download(console, repository, folder / "weights")
                shutil.rmtree(store, ignore_errors=True)  # What an interrupted import left.
            with console.status("Starting Ollama (a download of about 80 MB the first time)"):
                ollama = install("ollama 0.24.* cpu*") / "ollama"
                log = folder / "ollama.log"
                server.enter_context(
                    running([ollama, "serve"], env=env, log=log, ready_url=f"http://{host}")
                )
            if not imported.exists():
                console.print("Importing the model into Ollama. This takes a few minutes, once.")
                with console.status("Importing"):
                    _import(ollama, name, folder, env)
                imported.touch()
        yield LocalModel(f"http://{host}/v1", name, CONTEXT_TOKENS)


def _download(console: Console, repository: str, weights: Path) -> None:
    try:
        import gguf  # noqa: F401
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise UsageError("This needs the `demo` extra: install prefect-gitea[demo].") from None
    try:
        missing = [name for name in FILES if not (weights / name).exists()]
        if missing:
            infos = [hf_hub_download(repository, name, dry_run=True) for name in missing]
            size = sum(info.file_size or 0 for info in infos)
            console.print(
                f"Downloading {repository} ({decimal(size)}) to {weights}, where it is kept. "
                f"Importing it needs about {decimal(size * 7 // 2)} more.",
                markup=False,
            )
        # One by one, in this thread, so that Ctrl-C need not wait for a download to end.
        for name in missing:
            hf_hub_download(repository, name, local_dir=weights)
    except Exception as error:  # The hub's errors and its HTTP client's share no base class.
        raise UsageError(f"Cannot download {repository} from Hugging Face: {error}") from error


def _import(ollama: Path, name: str, folder: Path, env: Mapping[str, str]) -> None:
    """Ollama's import names no pre-tokenizer, and code is then split as the model never saw it."""

    def run(*command: str | Path) -> str:
        ended = subprocess.run(
            command, cwd=folder, env={**os.environ, **env}, capture_output=True, errors="replace"
        )
        if ended.returncode:
            reason = ended.stderr.rpartition("Error: ")[2].strip()
            raise AgentError(f"Cannot import the model in {folder}: {reason[-500:]}")
        return ended.stdout

    (folder / "Modelfile").write_text("FROM ./weights\n")
    run(ollama, "create", "--quantize", "q8_0", "draft")
    draft = run(ollama, "show", "--modelfile", "draft").partition("\nFROM ")[2].partition("\n")[0]
    rewrite = [sys.executable, "-m", "gguf.scripts.gguf_new_metadata", "--force"]
    run(*rewrite, "--pre-tokenizer", "smollm", draft, "model.gguf")
    (folder / "Modelfile").write_text(MODELFILE)
    run(ollama, "create", name)
    run(ollama, "rm", "draft")
    (folder / "model.gguf").unlink()
