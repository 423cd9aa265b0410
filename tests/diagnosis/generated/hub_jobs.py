"""Faults in loading a whole model or an adapter, on one rank."""

from .architectures import LORA_TARGETS, SIZES, SMALL, model
from .jobs import Job, Step

RELEASES = {"current": "transformers 5", "swift": "transformers 4", "colossal": "transformers 4"}
LOADERS = [
    ("torch", "current", "load_state_dict"),
    ("torch", "current", "distributed"),
    ("accelerate", "current", "accelerate"),
    ("transformers 5", "current", "from_pretrained"),
    ("transformers 5", "current", "from_pretrained"),
    ("transformers 4", "swift", "from_pretrained"),
    ("transformers 4", "swift", "low_memory"),
    ("transformers 4", "colossal", "from_pretrained"),
]
DAMAGE = ["deleted", "truncated", "empty", "pointer"]


def _job(cause, library, environment, about, function, **params):
    return Job((cause,) if cause else (), library, environment, about, Step(function, params))


def _any(rng, families=tuple(SIZES)):
    family = rng.choice(families)
    return family, rng.choice(SIZES[family])


def _resized(rng):
    family, size = _any(rng)
    rows = size[4] + rng.choice([1, 1, 2, 4, rng.randint(5, 300), rng.randint(1000, 20000)])
    rows += -rows % rng.choice([1, 1, 8, 64, 128])
    pair = [model(family, size), model(family, size, vocab_size=rows)]
    return f"{family} with {size[4]} and {rows} tokens", *rng.sample(pair, 2)


def _another(rng):
    change = rng.choice(["size", "size", "size", "labels", "kv", "inner", "positions", "layers"])
    among = {"labels": ["bert"], "kv": ["llama", "mistral"], "positions": ["bert", "gpt2", "opt"]}
    among["inner"] = [family for family in SIZES if SIZES[family][0][1]]
    family, size = _any(rng, among.get(change, tuple(SIZES)))
    hidden, inner, heads, kv_heads, rows = size
    if change == "size":
        other = model(family, rng.choice([each for each in SIZES[family] if each != size]))
    elif change == "labels":
        other = model(family, size, num_labels=rng.choice([1, 3, 4, 5, 9, 28, 77]))
    elif change == "kv":
        other = model(family, (hidden, inner, heads, heads if kv_heads < heads else 8, rows))
    elif change == "inner":
        other = model(family, (hidden, inner * rng.choice([3, 6, 8]) // 4, heads, kv_heads, rows))
    elif change == "positions":
        other = model(family, size, max_position_embeddings=rng.choice([256, 4096, 8192]))
    else:
        other = model(family, size, layers=2)
    return f"{family} of another {change}", *rng.sample([model(family, size), other], 2)


def _small(rng):
    family = rng.choice(SMALL)
    return family, model(family, SIZES[family][0])


def models(rng):
    for library, environment, loader in LOADERS:
        where = {"library": library, "environment": environment, "function": "hub.mismatched"}
        for cause, make, count in (
            ("vocabulary-size", _resized, 3),
            ("different-model", _another, 5),
        ):
            for _ in range(count):
                about, saved, current = make(rng)
                about = f"{loader}: {about}"
                yield _job(cause, about=about, loader=loader, saved=saved, current=current, **where)
        for cause, form, lacking in (
            ("zero3-placeholder", "zero3", "colossal"),
            ("quantization", "4bit", "swift"),
        ):
            sides = ["saved", "current"] * 2 if loader == "load_state_dict" else ["saved"]
            for side in sides if environment != lacking else ():
                family, same = _small(rng)
                given = {"loader": loader, "saved": same, "current": same, f"{side}_form": form}
                yield _job(cause, about=f"{loader}: {family}, {side} as {form}", **given, **where)


def adapters(rng):
    def lora(config):
        targets = LORA_TARGETS.get(config["config"]["model_type"], ["q_proj", "v_proj"])
        return {"r": rng.choice([4, 8, 16, 32, 64, 128]), "target_modules": targets}

    for environment in RELEASES:

        def job(cause, about, saved, current, given, environment=environment, **params):
            params |= {"saved": saved, "current": current, "lora": given}
            return _job(cause, "peft", environment, about, "hub.adapter", **params)

        for _ in range(6):
            family, size = _any(rng)
            same = model(family, size)
            given = lora(same)
            rank = rng.choice([r for r in (1, 4, 8, 12, 16, 32, 64, 256) if r != given["r"]])
            about = f"{family}, rank {given['r']} into {rank}"
            yield job("lora-rank", about, same, same, given, rank=rank, whole=rng.random() < 0.3)
        for _ in range(2):
            about, saved, current = _resized(rng)
            yield job("vocabulary-size", about, saved, current, lora(saved))
            family = rng.choice(tuple(SIZES))
            saved, current = (model(family, size) for size in rng.sample(SIZES[family], 2))
            yield job("different-model", f"{family} of another size", saved, current, lora(saved))
            family, same = _small(rng)
            damage = rng.choice(DAMAGE)
            yield job("missing-files", f"adapter {damage}", same, same, lora(same), damage=damage)
            if environment != "colossal":
                about = f"{family}, saved as zero3"
                yield job("zero3-placeholder", about, same, same, lora(same), zero3=True)


def damaged(rng):
    faults = [(layout, how) for layout in ("single", "shards", "bin") for how in DAMAGE]
    for environment, library in RELEASES.items():
        for layout, how in rng.sample(faults, 6):
            params = {"model": _small(rng)[1], "layout": layout, "damage": how}
            about = f"{layout} {how}"
            yield _job("missing-files", library, environment, about, "hub.damaged", **params)
    params = {"model": _small(rng)[1], "layout": "distributed", "damage": "deleted"}
    yield _job("missing-files", "torch", "current", "no .metadata", "hub.damaged", **params)


def unknown(rng):
    names = ["chatglm", "baichuan", "internlm2", "qwen", "minicpm", "Yi", "RefinedWeb", "telechat"]
    newer = ["qwen3_next", "gpt_oss", "glm4_moe", "smollm3", "ernie4_5"]
    tokenizers = ["LLaMATokenizer", "ChatGLMTokenizer", "QWenTokenizer", "BaichuanTokenizer"]
    for environment, library in RELEASES.items():
        where = "unknown-model-type", library, environment
        for name in rng.sample(names + (newer if environment != "current" else []), 4):
            auto = rng.choice(["AutoConfig", "AutoModel", "AutoModelForCausalLM"])
            yield _job(*where, name, "hub.unknown", auto=auto, config={"model_type": name})
        name = rng.choice(tokenizers)
        params = {"auto": "AutoTokenizer", "config": {"model_type": "llama"}, "tokenizer": name}
        if environment != "current":  # 5 falls back to a generic tokenizer
            yield _job(*where, name, "hub.unknown", **params)


def policies(rng):
    def job(library, environment, function, family, **params):
        params["model"] = model(family, rng.choice(SIZES[family]))
        return _job(
            "missing-policy", library, environment, family, f"policies.{function}", **params
        )

    for environment in ("current", "swift"):
        yield job("DeepSpeed", environment, "deepspeed_inference", "gpt2")
        for family in rng.sample(tuple(SIZES), 2):
            layer = rng.choice(["GLMBlock", "QWenBlock", "InternLM2DecoderLayer"])
            yield job("accelerate", environment, "fsdp", family, layer=layer)
    for family in ("phi3", "gpt_neox"):
        yield job("ColossalAI", "colossal", "shardformer", family)
    where = "missing-policy", "ColossalAI", "colossal"
    yield _job(*where, "chatglm", "policies.colossal_engine", heads=rng.choice([2, 4, 8]))


def unrelated(rng):
    for environment in ("current", "swift"):
        for fault in ("long-prompt", "short-labels", "wide-embeddings"):
            params = {"fault": fault, "length": rng.choice([16, 100, 128, 256])}
            yield _job(None, RELEASES[environment], environment, fault, "hub.unrelated", **params)


FAMILIES = [models, adapters, damaged, unknown, policies, unrelated]
