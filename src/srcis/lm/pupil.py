"""A language model with the weights that it trains, and their optimiser."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import torch
from safetensors.torch import load, save
from torch import Tensor

from srcis.aat.tokens import Term, tokenised, weighted
from srcis.data.streams import batched
from srcis.data.texts import Text
from srcis.errors import SettingsError
from srcis.models.causal import CausalModel, Trunks
from srcis.models.lora import moved
from srcis.models.packing import Row, Tokens
from srcis.models.record import ModelRecord
from srcis.models.runtime import Runtime
from srcis.results import Likelihood
from srcis.settings import LanguageSettings
from srcis.team import Team

AT_ONCE = 1024
"""Texts that are tokenised together."""
_LONGEST_GRADIENT = 1.0


class Pupil:
    def __init__(self, settings: LanguageSettings, recorded: ModelRecord | None, runtime: Runtime) -> None:
        self.model = CausalModel(settings.model, recorded, runtime, full=settings.tuning == "full")
        self._chat = settings.prompt_format == "chat"
        if self._chat and not self.model.tokenizer.chat_template:
            raise SettingsError(f"{settings.model} has no chat template. Pass `--prompt-format plain`.")
        self.layers: list[str] = []
        """Those that have LoRA."""
        self.weights: dict[str, Tensor]
        """What is trained, by the names that transformers or PEFT gives it."""
        if settings.tuning == "full":
            self.weights = dict(self.model.network.requires_grad_().named_parameters())
            return
        network = self.model.adapted(settings.lora_rank, settings.lora_targets, settings.lora_depth, settings.seed)
        network.wear(adapter := moved(network.blank(), runtime.device, trainable=True))
        self.layers = list(adapter)
        self.weights = {
            f"base_model.model.{layer}.lora_{letter}.weight": factor
            for layer, factors in adapter.items()
            for letter, factor in zip("AB", factors, strict=True)
        }

    def framed(self, text: Text) -> Text:
        """As the model reads it: the prompt in the chat template, or parted from the text by a space."""
        tokenizer = self.model.tokenizer
        if self._chat and text.prompt:
            turn = [{"role": "user", "content": text.prompt.strip()}]
            prompt = tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
            if tokenizer.bos_token and tokenizer("")["input_ids"][:1] == [tokenizer.bos_token_id]:
                prompt = prompt.removeprefix(tokenizer.bos_token)  # The tokenizer adds its own.
            return replace(text, prompt=prompt, text=text.text.lstrip())
        # The space goes with the text, as tokenizers have it, so that a prompt alone ends on a whole token.
        return replace(text, prompt=text.prompt.rstrip(" ")).parted()

    def tokens(self, texts: Sequence[Text], *, end: bool) -> list[Tokens]:
        return tokenised(list(map(self.framed, texts)), self.model.tokenizer, self.model.network, end=end)

    def likelihoods(self, texts: Sequence[Text], *, end: bool) -> Iterator[Likelihood]:
        for some in batched(texts, AT_ONCE):
            sequences = self.tokens(some, end=end)
            for total, tokens in zip(self.model.log_probabilities(sequences).tolist(), sequences, strict=True):
                yield Likelihood(total, round(sum(tokens.weights)))

    def steps(self, steps: Sequence[Sequence[Term]], learning_rate: float, team: Team) -> Iterator[tuple[float, int]]:
        """Takes the optimiser steps of one batch. Yields the loss before each, and the number of its tokens.

        Each process takes a shard of the texts, and the gradients are summed.
        """
        model, trunks = self.model, Trunks()
        self._optimiser.param_groups[0]["lr"] = learning_rate
        for terms in steps:
            framed = [Term(weight, list(map(self.framed, texts))) for weight, texts in terms]
            groups = weighted(framed, model.tokenizer, model.network)
            # Each term has rows of its own, so the concrete ones recur in the later steps.
            shards = filter(None, (sequences[team.rank :: team.size] for sequences in groups))
            rows = [(row, shard) for shard in shards for row in model.rows(shard)]
            total = torch.zeros((), device=model.runtime.device)
            for loss, gradients in model.runtime.spread(partial(self._gradients, trunks), rows):
                total += loss
                for weight, gradient in zip(self.weights.values(), gradients, strict=True):
                    if gradient is not None:
                        weight.grad = gradient.contiguous() if weight.grad is None else weight.grad.add_(gradient)
            if team.size > 1:
                for weight in self.weights.values():
                    weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
                team.add_up([total, *(weight.grad for weight in self.weights.values() if weight.grad is not None)])
            length = torch.nn.utils.clip_grad_norm_(self.weights.values(), _LONGEST_GRADIENT, foreach=True)
            check_sane(bool((total + length).isfinite()))
            self._optimiser.step()
            self._optimiser.zero_grad()
            yield float(total), sum(len(tokens.ids) for sequences in groups for tokens in sequences)

    def _gradients(self, trunks: Trunks, work: tuple[Row, list[Tokens]]) -> tuple[Tensor, Sequence[Tensor | None]]:
        row, sequences = work
        losses = self.model.losses(row, trunks)
        loss = losses @ losses.new_tensor([sequences[index].weights[place] for *_, index, place in row.asked])
        return loss.detach(), torch.autograd.grad(loss, list(self.weights.values()), allow_unused=True)

    @cached_property
    def _optimiser(self) -> torch.optim.Adam:
        return torch.optim.Adam(self.weights.values(), fused=True)

    def to_parts(self) -> dict[str, bytes]:
        """Adam's state is kept too, so that two lessons equal one with the texts of both."""
        state = self._optimiser.state
        moments = {f"{name}/{key}": value for name, w in self.weights.items() for key, value in state[w].items()}
        return {"weights": _saved(self.weights), "optimiser": _saved(moments)}

    @torch.no_grad()
    def restore(self, read: Callable[[str], bytes], *, to_learn: bool) -> None:
        stored = load(read("weights"))
        for name, weight in self.weights.items():
            if stored[name].shape != weight.shape:
                raise ValueError(f"{name} has another shape in the model")
            weight.copy_(stored.pop(name))
        for key, value in load(read("optimiser")).items() if to_learn else ():
            name, moment = key.split("/")
            self._optimiser.state[self.weights[name]][moment] = value.to(self.model.runtime.device, copy=True)


def check_sane(sane: bool) -> None:
    if not sane:
        raise SettingsError("Training diverged, and nothing was saved. Lower --learning-rate.")


def _saved(tensors: Mapping[str, Tensor]) -> bytes:
    return save({name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}, {"format": "pt"})
