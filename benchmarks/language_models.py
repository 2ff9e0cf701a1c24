"""Language models from their configurations, beside importing transformers and building them on the meta device."""

import sys

from measure import ONNXFLOPS, made, side_by_side

BUILD = """
import sys, torch, transformers
with torch.device("meta"):
    transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(sys.argv[1]))
"""

folder = made("configs")
CASES = {
    "deepseek_v3": "--prompt 4096",
    "llama_405b": "--prompt 2048 --generate 2000",
    "gpt_oss_120b": "--generate 128 --device h100",
    "llama_70b": "--prompt 4096 --training --checkpointing --device h200 --gpus 8 --shard fsdp",
}
for name in sys.argv[1:] or CASES:
    options = CASES[name].split()
    contenders = {
        f"onnxflops, {name}": [[*ONNXFLOPS, "count", folder / name, *options, "--no-cache"]],
        "import and build": [[sys.executable, "-c", BUILD, folder / name]],
    }
    ours, theirs = side_by_side(contenders, rounds=3).values()
    print(f"our time over theirs: {ours.seconds / theirs.seconds:.2f}")
