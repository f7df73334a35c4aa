"""A causal language model: it scores token sequences, with or without gradients, and continues a prompt."""

import inspect
import math
import threading
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from srcis.errors import DataError, SettingsError
from srcis.models.hub import identified, load_model, positions_of, pretrained, quiet, tokenizer_of
from srcis.models.lora import AdaptedNetwork, linear_layers
from srcis.models.packing import Row, Tokens, dealt, packed
from srcis.models.record import ModelRecord
from srcis.models.runtime import Runtime

# Attention within a row costs the square of its length, which a CPU feels early.
_ROW = {"cpu": 384, "mps": 1024, "cuda": 4096}
_NOT_IN_PEFT = (".mixer.out_proj", ".mamba.out_proj")
_REMEDY = "Check the name and the connection, or give --model the folder of a causal language model."

Trunks = dict[tuple[int, ...], Any]
"""The output of the frozen blocks for rows that have been run, which stays true while the others train."""


class CausalModel:
    """With `full`, the weights stay in float32 so that they can be trained, and only products are rounded."""

    def __init__(self, name: str, recorded: ModelRecord | None, runtime: Runtime, *, full: bool) -> None:
        self.name, self.runtime, self._full = name, runtime, full
        self._call = threading.local()
        self._frozen_blocks = 0
        load_model(name, partial(self._read, recorded), role="language model", remedy=_REMEDY, recorded=recorded)
        self.network.get_output_embeddings().register_forward_pre_hook(self._asked_nodes_only)

    def _read(self, recorded: ModelRecord | None, folder: Path) -> None:
        from transformers import AutoModelForCausalLM, GenerationConfig

        self.record = identified(self.name, folder, recorded, "--model")
        self.tokenizer = tokenizer_of(folder)
        dtype = torch.float32 if self._full else self.runtime.dtype
        self.network = pretrained(AutoModelForCausalLM, folder, dtype=dtype).to(self.runtime.device)
        if getattr(self.network.config, "is_decoder", True) is False and hasattr(
            self.network.config, "type_vocab_size"
        ):
            raise ValueError("it is an encoder, which sees the words that it is to predict")
        # The model's own settings may sample, or forbid repeats, and may not stop at the token that we teach.
        own = self.network.generation_config.eos_token_id
        ends = [
            end for end in (self.tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])) if end is not None
        ]
        self.network.generation_config = GenerationConfig(eos_token_id=list(dict.fromkeys(ends)) or None)

    def adapted(self, rank: int, targets: Collection[str], depth: float, seed: int) -> AdaptedNetwork:
        """Puts LoRA on the last `depth` of the blocks."""
        count = self.network.config.get_text_config().num_hidden_layers
        lists = [(n, m) for n, m in self.network.named_modules() if isinstance(m, nn.ModuleList) and len(m) == count]
        if not lists:
            raise SettingsError(f"Can't find the blocks of {self.name}. Pass `--tuning full`.")
        path, blocks = max(lists, key=lambda pair: sum(weight.numel() for weight in pair[1].parameters()))
        self._frozen_blocks = count - math.ceil(round(depth * count, 6))
        for block in blocks[: self._frozen_blocks]:
            block.forward = partial(self._frozen_block, block.forward)
        layers = [name for name in linear_layers(blocks, targets) if int(name.split(".")[0]) >= self._frozen_blocks]
        layers = [name for name in layers if not name.endswith(_NOT_IN_PEFT)]
        if not layers:
            raise SettingsError("None of the lora_targets is in the last blocks. Raise --lora-depth.")
        adapted = AdaptedNetwork(self.network, [f"{path}.{name}" for name in layers], rank, seed)
        self.runtime.frozen(self.network)
        return adapted

    def rows(self, sequences: Sequence[Tokens]) -> list[Row]:
        return dealt(sequences, self._capacity, self.runtime.threads if self.runtime.batch == 1 else 1)

    def losses(self, row: Row, trunks: Trunks | None = None) -> Tensor:
        """The negative log-probability of each prediction that `row` asks for."""
        device, call = self.runtime.device, self._call
        nodes, targets = torch.tensor([asked[:2] for asked in row.asked], device=device).T
        inputs = {"input_ids": torch.tensor([row.ids], device=device)}
        if len(row.members) > 1:
            hidden = torch.finfo(self.runtime.dtype).min
            mask = torch.zeros((), dtype=self.network.dtype).where(row.visible(), hidden)
            inputs |= {
                "attention_mask": mask[None, None].to(device),
                "position_ids": torch.tensor([row.depths]).to(device),
            }
        key = (*row.ids, *row.depths)
        call.nodes, call.known = nodes, trunks.get(key) if trunks else None
        try:
            with self._rounding():
                logits = self.network(**inputs, use_cache=False).logits[0]
            if trunks is not None and self._frozen_blocks and self._capacity:
                trunks[key] = call.trunk
        finally:
            vars(call).clear()
        return cross_entropy(logits.float(), targets, reduction="none")

    @torch.no_grad()
    def log_probabilities(self, sequences: Sequence[Tokens], trunks: Trunks | None = None) -> Tensor:
        """(N,): the weighted sum of each sequence's log-probabilities."""
        totals = torch.zeros(len(sequences), dtype=torch.float64)
        rows = self.rows(sequences)
        work = torch.no_grad()(partial(self.losses, trunks=trunks))
        for row, losses in zip(rows, self.runtime.spread(work, rows), strict=True):
            weights = torch.tensor([sequences[index].weights[place] for *_, index, place in row.asked])
            totals.index_add_(0, torch.tensor([asked[2] for asked in row.asked]), -weights * losses.cpu().double())
        return totals

    @torch.no_grad()
    def continuation(self, prompt: str, tokens: int) -> str:
        """The likeliest token each time, up to the end of the text."""
        ids = self.tokenizer(prompt, return_tensors="pt", verbose=False)["input_ids"].to(self.runtime.device)
        room = (positions_of(self.network) or math.inf) - ids.shape[1]
        if room < 1:
            raise DataError(f"The prompt has {ids.shape[1]} tokens, which leaves no room for an answer. Shorten it.")
        with self._rounding(), quiet():
            output = self.network.generate(
                ids, attention_mask=torch.ones_like(ids), max_new_tokens=min(tokens, room), do_sample=False
            )
        return str(self.tokenizer.decode(output[0, ids.shape[1] :], skip_special_tokens=True)).strip()

    @cached_property
    @torch.no_grad()
    def _capacity(self) -> int:
        """The longest row of several sequences. It is 0 for a model, such as Mamba, that would let them mix."""
        self._capacity = 1  # For the trial.
        config, trunks = self.network.config.get_text_config(), Trunks()

        if "position_ids" not in inspect.signature(self.network.forward).parameters or getattr(config, "alibi", False):
            return 0
        trial = Tokens((9, 10, 11, 12), [0, 1, 1])

        def after(neighbour: int) -> Tensor:
            (row,) = packed([Tokens((9, *[neighbour] * 4), [0, 0, 0, 1]), trial], 6)
            fresh, again = self.losses(row, trunks)[1:], self.losses(row, trunks)[1:]
            return fresh if torch.equal(fresh, again) else fresh * math.nan

        try:
            alone, together = self.losses(next(packed([trial], 0))), after(7)
            near = 0.001 if self.runtime.dtype == torch.float32 else 0.05
            fits = torch.allclose(together, after(8), 1e-5) and torch.allclose(together, alone, near)
        except RuntimeError, TypeError, ValueError, IndexError, KeyError:  # It takes no such mask.
            fits = False
        windows = [getattr(config, name, 0) for name in ("sliding_window", "window_size", "attention_chunk_size")]
        return fits * min(filter(None, [_ROW[self.runtime.device.type], positions_of(self.network), *windows]))

    def _rounding(self) -> torch.autocast:
        rounds = self._full and self.runtime.dtype != torch.float32
        return torch.autocast(self.runtime.device.type, torch.bfloat16, enabled=rounds)

    def _asked_nodes_only(self, head: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
        nodes = getattr(self._call, "nodes", None)
        return inputs if nodes is None else (inputs[0][:, nodes],)

    def _frozen_block(self, forward: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        known = getattr(self._call, "known", None)
        self._call.trunk = forward(*arguments, **keywords) if known is None else known
        return self._call.trunk
