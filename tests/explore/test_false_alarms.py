"""Configurations that look wrong to a careless comparison, and are right."""


def test_a_rank_that_holds_only_a_new_parameter_may_count_steps_from_zero(shardcase):
    config = (
        '{"stage":1,"resume_ranks":2,"universal":true,"groups":[[2]],"change":"grown","extra":1}'
    )
    done = shardcase("explore", "deepspeed-resume", "--device=cpu", "--replay", config, "--json")
    assert [each["outcome"] for each in done.json["properties"][0]["tried"]] == ["passed"]
