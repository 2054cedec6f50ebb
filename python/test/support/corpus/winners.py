"""Fused MoE tiles that vLLM and SGLang ship as the winners of a search on a real MI300X, each among some rivals."""

from dataclasses import dataclass

from .inputs import tuned
from .published import moe_layer, sglang_moe_layer, simulated

ARCH = "gfx942"
BATCHES = (16, 128, 1024, 4096)
_BUILDERS = {"vllm": moe_layer, "sglang": sglang_moe_layer}
_PLAIN = ((16, 32, 64, 2), (32, 128, 128, 4), (64, 64, 32, 4), (64, 64, 128, 4), (128, 128, 64, 4), (256, 256, 64, 8))


@dataclass(frozen=True)
class Layer:
    package: str
    experts: int
    top_k: int
    hidden: int
    inter: int

    def winner(self, tokens):
        file = f"E={self.experts},N={self.inter},device_name=AMD_Instinct_MI300X.json"
        return tuned(None, self.package, file, tokens)

    def rivals(self, tokens):
        """The winners at the other batch sizes, and plain tiles from small to large with the winner's other options."""
        keys, winner = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "num_warps"), self.winner(tokens)
        tiles = [*map(self.winner, BATCHES), *(winner | dict(zip(keys, tile, strict=True)) for tile in _PLAIN)]
        return [tile for place, tile in enumerate(tiles) if tile != winner and tile not in tiles[:place]]

    def simulate(self, tokens, tile):
        shape = vars(self) | {"tokens": tokens}
        return simulated(ARCH, _BUILDERS[shape.pop("package")], tile, shape)


LAYERS = {
    "vLLM, Mixtral at TP 8": Layer("vllm", 8, 2, 4096, 1792),
    "vLLM, Mixtral at TP 4": Layer("vllm", 8, 2, 4096, 3584),
    "vLLM, Mixtral at TP 2": Layer("vllm", 8, 2, 4096, 7168),
    "vLLM, GLM-4.6 at TP 8": Layer("vllm", 160, 8, 5120, 192),
    "vLLM, Qwen1.5-MoE": Layer("vllm", 60, 4, 2048, 1408),
    "SGLang, Mixtral at TP 8": Layer("sglang", 8, 2, 4096, 1792),
    "SGLang, Mixtral at TP 4": Layer("sglang", 8, 2, 4096, 3584),
    "SGLang, Mixtral at TP 2": Layer("sglang", 8, 2, 4096, 7168),
}
