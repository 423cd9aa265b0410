"""Faults in loading a sharded checkpoint, over the layouts that the strategies give."""

from hypothesis import strategies as st

from shardcase.strategies import quantizations, tensor_parallel_layouts, zero_setups

from .jobs import Job, Step, drawn

LAYOUTS = tensor_parallel_layouts(uneven=False)
RESHARDED = LAYOUTS.filter(lambda layout: layout.save_degree != layout.load_degree)
KEPT = tensor_parallel_layouts(uneven=False, reshard=False)
LIBRARIES = {"sat": "SwissArmyTransformer", "megatron": "Megatron", "torch": "torch"}


def _grown(layout, rng):
    """The layout's degrees, sometimes doubled, and its sizes multiplied up to a real model's."""
    twice = rng.choice([1, 1, 1, 2])
    more = twice * max(1, rng.choice([16, 32, 64]) // layout.heads // twice)
    hidden = layout.hidden_size * more * 16
    inner = layout.inner_size * 256
    rows = layout.vocabulary * 8
    sizes = {
        "layers": 1,
        "hidden": hidden,
        "heads": layout.heads * more,
        "kv_heads": layout.kv_groups * more,
        "inner": inner * max(1, round(hidden * (2.7 if layout.gated_mlp else 4) / inner)),
        "vocabulary": rows * (rng.choice([32000, 50257, 128256, 150528]) // rows),
        "gated": layout.gated_mlp,
        "fused": layout.fused_qkv,
    }
    return layout.save_degree * twice, layout.load_degree * twice, sizes


def _job(causes, library, about, saved_on, saved, loaded_on, loaded):
    return Job(
        causes,
        LIBRARIES[library],
        "current",
        f"{saved_on} shards into {loaded_on}{about}",
        Step(f"parallel.load_{library}", loaded, loaded_on),
        Step(f"parallel.save_{library}", saved, saved_on),
    )


def degrees(rng):
    for library in LIBRARIES:
        for layout in drawn(RESHARDED, 12, rng):
            saved_on, loaded_on, sizes = _grown(layout, rng)
            same = {"sizes": sizes}
            yield _job(("tensor-parallel-degree",), library, "", saved_on, same, loaded_on, same)


def packings(rng):
    pairs = st.tuples(quantizations(), quantizations()).filter(lambda bits: bits[0] != bits[1])
    for layout, bits in drawn(st.tuples(KEPT, pairs), 14, rng) + drawn(
        st.tuples(RESHARDED, pairs), 8, rng
    ):
        saved_on, loaded_on, sizes = _grown(layout, rng)
        causes = ("quantization", *(["tensor-parallel-degree"] if saved_on != loaded_on else []))
        saved, loaded = ({"sizes": sizes, "bits": each} for each in bits)
        about = f", {bits[0] or 16} bits into {bits[1] or 16}"
        yield _job(causes, "sat", about, saved_on, saved, loaded_on, loaded)


def _changed(sizes, rng, among):
    change = rng.choice(among)
    if change == "vocabulary":
        return "vocabulary-size", change, {**sizes, change: sizes[change] + 3072}
    keys = ["inner"] if change == "inner" else ["hidden", "inner", "heads", "kv_heads"]
    return "different-model", change, sizes | {key: sizes[key] * 2 for key in keys}


def same_degree(rng):
    """Sharded models whose degree is right, so that a factor of two means something else."""
    for layout in drawn(KEPT, 9, rng):
        degree, _, sizes = _grown(layout, rng)
        cause, change, other = _changed(sizes, rng, ["vocabulary", "inner", "width"])
        saved, loaded = ({"sizes": each} for each in rng.sample([sizes, other], 2))
        library = rng.choice(["sat", "megatron"])
        yield _job((cause,), library, f", another {change}", degree, saved, degree, loaded)
    for layout in drawn(KEPT, 8, rng):
        sizes = _grown(layout, rng)[2]
        cause, change, other = _changed(sizes, rng, ["inner", "width"])
        params = dict(zip(("saved", "current"), rng.sample([sizes, other], 2), strict=True))
        step = Step("parallel.megatron_distributed", params)
        yield Job((cause,), "Megatron", "current", f"distributed, another {change}", step)
    for file in ("metadata.json", "common.pt", ".metadata"):
        params = {"saved": sizes, "current": sizes, "damage": file}
        step = Step("parallel.megatron_distributed", params)
        yield Job(("missing-files",), "Megatron", "current", f"distributed, no {file}", step)
    for damage in (["latest", "deleted"], ["mp_rank_*", "deleted"], ["mp_rank_*", "truncated"]):
        saved, about = {"sizes": sizes}, ", {} {}".format(*damage)
        yield _job(("missing-files",), "sat", about, 1, saved, 1, saved | {"damage": damage})


def resumes(rng):
    setups = zero_setups(stages=(1, 2, 3), dtypes=("float32", "bfloat16"))

    def job(cause, setup, about, flipped=None, **more):
        # 0.15 races on gloo at stage 3.
        environment = rng.choice(["current", "swift"]) if setup.stage < 3 else "current"
        width = rng.choice([768, 1024, 4096])
        before = [[each.size * width, each.group, each.frozen] for each in setup.parameters]
        after = before
        if flipped:
            extra = [rng.randint(1, 64) * width, rng.choice(before)[1]]
            before, after = ([*before, [*extra, frozen]] for frozen in flipped)
        common = {"stage": setup.stage, "bf16": setup.dtype == "bfloat16"}
        saved_on, loaded_on = setup.save_world_size, setup.resume_world_size
        return Job(
            (cause,),
            "DeepSpeed",
            environment,
            f"stage {setup.stage}, {saved_on} ranks into {loaded_on}{about}",
            Step("resume.load", {**common, "parameters": after, **more}, loaded_on),
            Step("resume.save", {**common, "parameters": before}, saved_on),
            alone=True,
        )

    for setup in drawn(setups.filter(lambda s: s.save_world_size != s.resume_world_size), 14, rng):
        yield job("zero-world-size", setup, "")
    kept = setups.filter(lambda s: s.save_world_size == s.resume_world_size)
    for setup in drawn(kept, 14, rng):
        frozen = rng.random() < 0.5
        about = f", a parameter {'thawed' if frozen else 'frozen'}"
        yield job("zero-trainable-set", setup, about, flipped=(frozen, not frozen))
    for setup in drawn(kept, 4, rng):
        damage = [rng.choice(["*optim_states.pt", "*model_states.pt"])]
        damage.append(rng.choice(["deleted", "truncated"]))
        yield job("missing-files", setup, ", {} {}".format(*damage), damage=damage)


FAMILIES = [degrees, packings, same_degree, resumes]
