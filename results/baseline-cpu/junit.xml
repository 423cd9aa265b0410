<?xml version="1.0" encoding="utf-8"?>
<testsuites name="shardcase" tests="436" time="170.124" failures="0" errors="0" skipped="30">
  <testsuite name="accelerate-context-parallel-window" tests="3" time="0.000" failures="0" errors="0" skipped="3">
    <testcase classname="accelerate-context-parallel-window" name="window" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="accelerate-context-parallel-window" name="no-window" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="accelerate-context-parallel-window" name="fixed" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
  </testsuite>
  <testsuite name="accelerate-sharded-adam-lost" tests="3" time="0.000" failures="0" errors="0" skipped="3">
    <testcase classname="accelerate-sharded-adam-lost" name="sharded" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="accelerate-sharded-adam-lost" name="full" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="accelerate-sharded-adam-lost" name="fsdp2" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
  </testsuite>
  <testsuite name="accelerate-skip-batches-epoch" tests="4" time="0.643" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-skip-batches-epoch" name="second-epoch" time="0.555" />
    <testcase classname="accelerate-skip-batches-epoch" name="first-epoch" time="0.032" />
    <testcase classname="accelerate-skip-batches-epoch" name="set-again" time="0.028" />
    <testcase classname="accelerate-skip-batches-epoch" name="fixed" time="0.028" />
  </testsuite>
  <testsuite name="accelerate-stateful-shuffle-lost" tests="3" time="0.766" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-stateful-shuffle-lost" name="second-epoch" time="0.579" />
    <testcase classname="accelerate-stateful-shuffle-lost" name="first-epoch" time="0.077" />
    <testcase classname="accelerate-stateful-shuffle-lost" name="seedable" time="0.11" />
  </testsuite>
  <testsuite name="accelerate-tied-weights-load" tests="4" time="2.466" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-tied-weights-load" name="tied" time="1.307" />
    <testcase classname="accelerate-tied-weights-load" name="untied" time="0.042" />
    <testcase classname="accelerate-tied-weights-load" name="pickled" time="0.042" />
    <testcase classname="accelerate-tied-weights-load" name="fixed" time="1.075" />
  </testsuite>
  <testsuite name="bitsandbytes-4bit-scales-not-loaded" tests="4" time="0.312" failures="0" errors="0" skipped="0">
    <testcase classname="bitsandbytes-4bit-scales-not-loaded" name="lenient" time="0.111" />
    <testcase classname="bitsandbytes-4bit-scales-not-loaded" name="strict" time="0.068" />
    <testcase classname="bitsandbytes-4bit-scales-not-loaded" name="same-scales" time="0.06" />
    <testcase classname="bitsandbytes-4bit-scales-not-loaded" name="prequantized" time="0.073" />
  </testsuite>
  <testsuite name="bitsandbytes-fsdp-flat-state" tests="3" time="0.812" failures="0" errors="0" skipped="0">
    <testcase classname="bitsandbytes-fsdp-flat-state" name="one-unit" time="0.315" />
    <testcase classname="bitsandbytes-fsdp-flat-state" name="unit-for-each" time="0.311" />
    <testcase classname="bitsandbytes-fsdp-flat-state" name="original-parameters" time="0.186" />
  </testsuite>
  <testsuite name="colossalai-chatglm-multi-query" tests="3" time="0.934" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-multi-query" name="multi-query" time="0.302" />
    <testcase classname="colossalai-chatglm-multi-query" name="multi-head" time="0.332" />
    <testcase classname="colossalai-chatglm-multi-query" name="regrouped" time="0.3" />
  </testsuite>
  <testsuite name="colossalai-chatglm-policy" tests="4" time="1.716" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-policy" name="rpc-worker" time="0.905" />
    <testcase classname="colossalai-chatglm-policy" name="engine" time="0.249" />
    <testcase classname="colossalai-chatglm-policy" name="llama" time="0.328" />
    <testcase classname="colossalai-chatglm-policy" name="shardformer" time="0.234" />
  </testsuite>
  <testsuite name="compressed-tensors-block-size-guessed" tests="4" time="0.217" failures="0" errors="0" skipped="0">
    <testcase classname="compressed-tensors-block-size-guessed" name="partial-block" time="0.077" />
    <testcase classname="compressed-tensors-block-size-guessed" name="one-column" time="0.053" />
    <testcase classname="compressed-tensors-block-size-guessed" name="whole-blocks" time="0.045" />
    <testcase classname="compressed-tensors-block-size-guessed" name="fixed" time="0.042" />
  </testsuite>
  <testsuite name="compressed-tensors-rotation-skips-bias" tests="3" time="0.121" failures="0" errors="0" skipped="0">
    <testcase classname="compressed-tensors-rotation-skips-bias" name="with-bias" time="0.052" />
    <testcase classname="compressed-tensors-rotation-skips-bias" name="without-bias" time="0.034" />
    <testcase classname="compressed-tensors-rotation-skips-bias" name="fixed" time="0.035" />
  </testsuite>
  <testsuite name="datasets-filter-resume-skips" tests="3" time="0.756" failures="0" errors="0" skipped="0">
    <testcase classname="datasets-filter-resume-skips" name="filtered" time="0.518" />
    <testcase classname="datasets-filter-resume-skips" name="unfiltered" time="0.091" />
    <testcase classname="datasets-filter-resume-skips" name="fixed" time="0.147" />
  </testsuite>
  <testsuite name="datasets-second-resume-restarts" tests="3" time="0.298" failures="0" errors="0" skipped="0">
    <testcase classname="datasets-second-resume-restarts" name="twice" time="0.106" />
    <testcase classname="datasets-second-resume-restarts" name="once" time="0.083" />
    <testcase classname="datasets-second-resume-restarts" name="fixed" time="0.109" />
  </testsuite>
  <testsuite name="datasets-skip-undoes-split" tests="3" time="0.992" failures="0" errors="0" skipped="0">
    <testcase classname="datasets-skip-undoes-split" name="skip" time="0.757" />
    <testcase classname="datasets-skip-undoes-split" name="no-skip" time="0.113" />
    <testcase classname="datasets-skip-undoes-split" name="fixed" time="0.122" />
  </testsuite>
  <testsuite name="deepspeed-accumulation-twice" tests="3" time="0.801" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-accumulation-twice" name="loss-and-logits" time="0.372" />
    <testcase classname="deepspeed-accumulation-twice" name="loss-alone" time="0.259" />
    <testcase classname="deepspeed-accumulation-twice" name="fixed" time="0.17" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-adam-lost" tests="3" time="0.337" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage0" time="0.111" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage1" time="0.108" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="fixed" time="0.118" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-load" tests="4" time="0.452" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-load" name="weights-only" time="0.123" />
    <testcase classname="deepspeed-bf16-stage0-load" name="with-optimizer" time="0.109" />
    <testcase classname="deepspeed-bf16-stage0-load" name="stage1" time="0.109" />
    <testcase classname="deepspeed-bf16-stage0-load" name="fixed" time="0.111" />
  </testsuite>
  <testsuite name="deepspeed-expert-gradient-scale" tests="3" time="0.624" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-expert-gradient-scale" name="split" time="0.222" />
    <testcase classname="deepspeed-expert-gradient-scale" name="replicated" time="0.224" />
    <testcase classname="deepspeed-expert-gradient-scale" name="fixed" time="0.178" />
  </testsuite>
  <testsuite name="deepspeed-expert-norms-averaged" tests="3" time="2.570" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-expert-norms-averaged" name="split" time="0.155" />
    <testcase classname="deepspeed-expert-norms-averaged" name="replicated" time="0.188" />
    <testcase classname="deepspeed-expert-norms-averaged" name="fixed" time="2.227" />
  </testsuite>
  <testsuite name="deepspeed-float8-weights-cast" tests="3" time="0.181" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-float8-weights-cast" name="float8" time="0.068" />
    <testcase classname="deepspeed-float8-weights-cast" name="bytes" time="0.052" />
    <testcase classname="deepspeed-float8-weights-cast" name="fixed" time="0.061" />
  </testsuite>
  <testsuite name="deepspeed-last-microbatch-unreduced" tests="3" time="0.594" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-last-microbatch-unreduced" name="float32-sums" time="0.154" />
    <testcase classname="deepspeed-last-microbatch-unreduced" name="bfloat16-sums" time="0.149" />
    <testcase classname="deepspeed-last-microbatch-unreduced" name="fixed" time="0.291" />
  </testsuite>
  <testsuite name="deepspeed-muon-split-matrix" tests="4" time="0.692" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-muon-split-matrix" name="three-layers" time="0.124" />
    <testcase classname="deepspeed-muon-split-matrix" name="two-layers" time="0.133" />
    <testcase classname="deepspeed-muon-split-matrix" name="all-reduced" time="0.124" />
    <testcase classname="deepspeed-muon-split-matrix" name="fixed" time="0.311" />
  </testsuite>
  <testsuite name="deepspeed-offload-drops-microbatches" tests="4" time="0.752" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-offload-drops-microbatches" name="four-microbatches" time="0.163" />
    <testcase classname="deepspeed-offload-drops-microbatches" name="two-microbatches" time="0.202" />
    <testcase classname="deepspeed-offload-drops-microbatches" name="not-offloaded" time="0.116" />
    <testcase classname="deepspeed-offload-drops-microbatches" name="fixed" time="0.271" />
  </testsuite>
  <testsuite name="deepspeed-pipeline-checkpointed-embedding" tests="3" time="0.514" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-pipeline-checkpointed-embedding" name="checkpointed" time="0.164" />
    <testcase classname="deepspeed-pipeline-checkpointed-embedding" name="not-checkpointed" time="0.16" />
    <testcase classname="deepspeed-pipeline-checkpointed-embedding" name="blocks-only" time="0.19" />
  </testsuite>
  <testsuite name="deepspeed-pipeline-scaled-per-stage" tests="3" time="0.730" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-pipeline-scaled-per-stage" name="four-micro-batches" time="0.13" />
    <testcase classname="deepspeed-pipeline-scaled-per-stage" name="one-micro-batch" time="0.114" />
    <testcase classname="deepspeed-pipeline-scaled-per-stage" name="fixed" time="0.486" />
  </testsuite>
  <testsuite name="deepspeed-reordered-parameters" tests="3" time="4.917" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-reordered-parameters" name="reordered" time="3.8" />
    <testcase classname="deepspeed-reordered-parameters" name="same-order" time="0.561" />
    <testcase classname="deepspeed-reordered-parameters" name="universal" time="0.556" />
  </testsuite>
  <testsuite name="deepspeed-stage0-extra-step" tests="3" time="0.243" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-stage0-extra-step" name="stage0" time="0.081" />
    <testcase classname="deepspeed-stage0-extra-step" name="fp32" time="0.065" />
    <testcase classname="deepspeed-stage0-extra-step" name="stage1" time="0.097" />
  </testsuite>
  <testsuite name="deepspeed-tiled-loss-unweighted" tests="3" time="0.143" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-tiled-loss-unweighted" name="prompt" time="0.069" />
    <testcase classname="deepspeed-tiled-loss-unweighted" name="no-prompt" time="0.039" />
    <testcase classname="deepspeed-tiled-loss-unweighted" name="summed" time="0.035" />
  </testsuite>
  <testsuite name="deepspeed-topk-drops-tokens" tests="4" time="19.955" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-topk-drops-tokens" name="top-3" time="0.16" />
    <testcase classname="deepspeed-topk-drops-tokens" name="top-2" time="0.152" />
    <testcase classname="deepspeed-topk-drops-tokens" name="no-dropping" time="0.162" />
    <testcase classname="deepspeed-topk-drops-tokens" name="fixed" time="19.481" />
  </testsuite>
  <testsuite name="deepspeed-ulysses-checkpoint-rank" tests="3" time="0.712" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-ulysses-checkpoint-rank" name="sequence-parallel" time="0.243" />
    <testcase classname="deepspeed-ulysses-checkpoint-rank" name="data-parallel" time="0.248" />
    <testcase classname="deepspeed-ulysses-checkpoint-rank" name="fixed" time="0.221" />
  </testsuite>
  <testsuite name="deepspeed-ulysses-sequence-first" tests="3" time="0.420" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-ulysses-sequence-first" name="sequence-first" time="0.14" />
    <testcase classname="deepspeed-ulysses-sequence-first" name="batch-first" time="0.105" />
    <testcase classname="deepspeed-ulysses-sequence-first" name="fixed" time="0.175" />
  </testsuite>
  <testsuite name="deepspeed-ulysses-zero3-averaged" tests="3" time="0.572" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-ulysses-zero3-averaged" name="stage-3" time="0.233" />
    <testcase classname="deepspeed-ulysses-zero3-averaged" name="stage-2" time="0.171" />
    <testcase classname="deepspeed-ulysses-zero3-averaged" name="fixed" time="0.168" />
  </testsuite>
  <testsuite name="deepspeed-universal-frozen-skipped" tests="3" time="1.143" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-frozen-skipped" name="universal" time="0.42" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="direct" time="0.301" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="module-loaded" time="0.422" />
  </testsuite>
  <testsuite name="deepspeed-universal-multi-node" tests="3" time="1.235" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-multi-node" name="two-nodes" time="0.375" />
    <testcase classname="deepspeed-universal-multi-node" name="one-node" time="0.395" />
    <testcase classname="deepspeed-universal-multi-node" name="fixed" time="0.465" />
  </testsuite>
  <testsuite name="deepspeed-universal-zero3-groups" tests="5" time="1.491" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-zero3-groups" name="two-groups" time="0.234" />
    <testcase classname="deepspeed-universal-zero3-groups" name="sub-groups" time="0.225" />
    <testcase classname="deepspeed-universal-zero3-groups" name="one-group" time="0.328" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed" time="0.351" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed-sub-groups" time="0.353" />
  </testsuite>
  <testsuite name="deepspeed-warmup-group-lr" tests="3" time="0.131" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-warmup-group-lr" name="from-optimizer" time="0.046" />
    <testcase classname="deepspeed-warmup-group-lr" name="listed" time="0.036" />
    <testcase classname="deepspeed-warmup-group-lr" name="fixed" time="0.049" />
  </testsuite>
  <testsuite name="deepspeed-zero-to-fp32-garbage" tests="4" time="0.957" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="to-file" time="0.173" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="in-memory" time="0.191" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="one-shard" time="0.151" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="fixed" time="0.442" />
  </testsuite>
  <testsuite name="diffusers-ulysses-backward" tests="3" time="0.714" failures="0" errors="0" skipped="0">
    <testcase classname="diffusers-ulysses-backward" name="training" time="0.352" />
    <testcase classname="diffusers-ulysses-backward" name="inference" time="0.128" />
    <testcase classname="diffusers-ulysses-backward" name="fixed" time="0.234" />
  </testsuite>
  <testsuite name="glm130b-int4-mp2" tests="8" time="9.322" failures="0" errors="0" skipped="0">
    <testcase classname="glm130b-int4-mp2" name="tiny" time="0.982" />
    <testcase classname="glm130b-int4-mp2" name="wrong-degree" time="0.925" />
    <testcase classname="glm130b-int4-mp2" name="wrong-format" time="0.384" />
    <testcase classname="glm130b-int4-mp2" name="full-size" time="2.056" />
    <testcase classname="glm130b-int4-mp2" name="full-size-mp4" time="1.501" />
    <testcase classname="glm130b-int4-mp2" name="reported-release" time="0.899" />
    <testcase classname="glm130b-int4-mp2" name="matching" time="0.653" />
    <testcase classname="glm130b-int4-mp2" name="converted" time="1.922" />
  </testsuite>
  <testsuite name="liger-tiled-mlp-ddp" tests="3" time="0.383" failures="0" errors="0" skipped="0">
    <testcase classname="liger-tiled-mlp-ddp" name="two-tiles" time="0.117" />
    <testcase classname="liger-tiled-mlp-ddp" name="one-tile" time="0.121" />
    <testcase classname="liger-tiled-mlp-ddp" name="fixed" time="0.145" />
  </testsuite>
  <testsuite name="lightning-log-cpu-tensor" tests="3" time="0.362" failures="0" errors="0" skipped="1">
    <testcase classname="lightning-log-cpu-tensor" name="cpu-tensor" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="lightning-log-cpu-tensor" name="device-tensor" time="0.177" />
    <testcase classname="lightning-log-cpu-tensor" name="number" time="0.185" />
  </testsuite>
  <testsuite name="lightning-unseeded-ranks-overlap" tests="3" time="2.604" failures="0" errors="0" skipped="0">
    <testcase classname="lightning-unseeded-ranks-overlap" name="unseeded" time="1.276" />
    <testcase classname="lightning-unseeded-ranks-overlap" name="seeded" time="0.142" />
    <testcase classname="lightning-unseeded-ranks-overlap" name="fixed" time="1.186" />
  </testsuite>
  <testsuite name="lightning-unsized-val-resume" tests="4" time="0.465" failures="0" errors="0" skipped="0">
    <testcase classname="lightning-unsized-val-resume" name="unsized" time="0.1" />
    <testcase classname="lightning-unsized-val-resume" name="sized" time="0.098" />
    <testcase classname="lightning-unsized-val-resume" name="other-step" time="0.101" />
    <testcase classname="lightning-unsized-val-resume" name="fixed" time="0.166" />
  </testsuite>
  <testsuite name="litdata-parquet-row-groups" tests="5" time="1.570" failures="0" errors="0" skipped="0">
    <testcase classname="litdata-parquet-row-groups" name="epoch" time="0.542" />
    <testcase classname="litdata-parquet-row-groups" name="wrong-rows" time="0.227" />
    <testcase classname="litdata-parquet-row-groups" name="even" time="0.322" />
    <testcase classname="litdata-parquet-row-groups" name="whole-file" time="0.22" />
    <testcase classname="litdata-parquet-row-groups" name="fixed" time="0.259" />
  </testsuite>
  <testsuite name="litgpt-gemma3-exported-as-llama" tests="3" time="0.211" failures="0" errors="0" skipped="0">
    <testcase classname="litgpt-gemma3-exported-as-llama" name="command" time="0.062" />
    <testcase classname="litgpt-gemma3-exported-as-llama" name="own-table" time="0.067" />
    <testcase classname="litgpt-gemma3-exported-as-llama" name="fixed" time="0.082" />
  </testsuite>
  <testsuite name="litgpt-lora-merge-head-size" tests="4" time="0.182" failures="0" errors="0" skipped="0">
    <testcase classname="litgpt-lora-merge-head-size" name="wide-heads" time="0.046" />
    <testcase classname="litgpt-lora-merge-head-size" name="usual-heads" time="0.039" />
    <testcase classname="litgpt-lora-merge-head-size" name="keys-too" time="0.041" />
    <testcase classname="litgpt-lora-merge-head-size" name="fixed" time="0.056" />
  </testsuite>
  <testsuite name="mbridge-experts-exported-halved" tests="2" time="0.786" failures="0" errors="0" skipped="0">
    <testcase classname="mbridge-experts-exported-halved" name="own-degree" time="0.403" />
    <testcase classname="mbridge-experts-exported-halved" name="same-degree" time="0.383" />
  </testsuite>
  <testsuite name="mbridge-tied-head-loses-file" tests="3" time="1.448" failures="0" errors="0" skipped="0">
    <testcase classname="mbridge-tied-head-loses-file" name="head-in-index" time="0.434" />
    <testcase classname="mbridge-tied-head-loses-file" name="untied" time="0.598" />
    <testcase classname="mbridge-tied-head-loses-file" name="head-left-out" time="0.416" />
  </testsuite>
  <testsuite name="megatron-attention-sink-norm" tests="4" time="1.883" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-attention-sink-norm" name="learnable" time="0.419" />
    <testcase classname="megatron-attention-sink-norm" name="fixed-sink" time="0.404" />
    <testcase classname="megatron-attention-sink-norm" name="marked" time="0.447" />
    <testcase classname="megatron-attention-sink-norm" name="fixed" time="0.613" />
  </testsuite>
  <testsuite name="megatron-balancing-loss-tensor-parallel" tests="4" time="1.648" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-balancing-loss-tensor-parallel" name="per-token" time="0.342" />
    <testcase classname="megatron-balancing-loss-tensor-parallel" name="mean" time="0.376" />
    <testcase classname="megatron-balancing-loss-tensor-parallel" name="doubled" time="0.371" />
    <testcase classname="megatron-balancing-loss-tensor-parallel" name="fixed" time="0.559" />
  </testsuite>
  <testsuite name="megatron-expert-bias-padding" tests="3" time="0.196" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-expert-bias-padding" name="masked" time="0.071" />
    <testcase classname="megatron-expert-bias-padding" name="unmasked" time="0.061" />
    <testcase classname="megatron-expert-bias-padding" name="fixed" time="0.064" />
  </testsuite>
  <testsuite name="megatron-expert-shards-averaged" tests="3" time="1.592" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-expert-shards-averaged" name="expert-tensor-parallel" time="0.568" />
    <testcase classname="megatron-expert-shards-averaged" name="expert-parallel" time="0.531" />
    <testcase classname="megatron-expert-shards-averaged" name="fixed" time="0.493" />
  </testsuite>
  <testsuite name="megatron-gathered-logits-loss" tests="2" time="0.787" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-gathered-logits-loss" name="gathered" time="0.402" />
    <testcase classname="megatron-gathered-logits-loss" name="sharded" time="0.385" />
  </testsuite>
  <testsuite name="megatron-global-balancing-data-parallel" tests="3" time="0.802" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-global-balancing-data-parallel" name="global" time="0.293" />
    <testcase classname="megatron-global-balancing-data-parallel" name="per-sequence" time="0.282" />
    <testcase classname="megatron-global-balancing-data-parallel" name="doubled" time="0.227" />
  </testsuite>
  <testsuite name="megatron-interleaved-messages-swapped" tests="4" time="1.796" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-interleaved-messages-swapped" name="batched" time="0.458" />
    <testcase classname="megatron-interleaved-messages-swapped" name="not-interleaved" time="0.402" />
    <testcase classname="megatron-interleaved-messages-swapped" name="separate" time="0.447" />
    <testcase classname="megatron-interleaved-messages-swapped" name="fixed" time="0.489" />
  </testsuite>
  <testsuite name="megatron-label-smoothing-shard" tests="2" time="0.676" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-label-smoothing-shard" name="smoothed" time="0.336" />
    <testcase classname="megatron-label-smoothing-shard" name="plain" time="0.34" />
  </testsuite>
  <testsuite name="megatron-recompute-past-stage" tests="3" time="1.728" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-recompute-past-stage" name="pairs" time="0.49" />
    <testcase classname="megatron-recompute-past-stage" name="triples" time="0.555" />
    <testcase classname="megatron-recompute-past-stage" name="fixed" time="0.683" />
  </testsuite>
  <testsuite name="megatron-resume-group-lr" tests="3" time="0.531" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-resume-group-lr" name="decoupled" time="0.19" />
    <testcase classname="megatron-resume-group-lr" name="one-rate" time="0.174" />
    <testcase classname="megatron-resume-group-lr" name="fixed" time="0.167" />
  </testsuite>
  <testsuite name="megatron-sequence-balancing-microbatch" tests="3" time="0.258" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-sequence-balancing-microbatch" name="per-token" time="0.09" />
    <testcase classname="megatron-sequence-balancing-microbatch" name="mean" time="0.106" />
    <testcase classname="megatron-sequence-balancing-microbatch" name="fixed" time="0.062" />
  </testsuite>
  <testsuite name="megatron-strided-gradient-unsummed" tests="3" time="0.617" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-strided-gradient-unsummed" name="transposed" time="0.214" />
    <testcase classname="megatron-strided-gradient-unsummed" name="contiguous" time="0.209" />
    <testcase classname="megatron-strided-gradient-unsummed" name="fixed" time="0.194" />
  </testsuite>
  <testsuite name="mergekit-cohere-norms-dropped" tests="3" time="0.425" failures="0" errors="0" skipped="0">
    <testcase classname="mergekit-cohere-norms-dropped" name="with-norms" time="0.112" />
    <testcase classname="mergekit-cohere-norms-dropped" name="listed-norms" time="0.121" />
    <testcase classname="mergekit-cohere-norms-dropped" name="fixed" time="0.192" />
  </testsuite>
  <testsuite name="peft-combined-bias-lost" tests="3" time="0.240" failures="0" errors="0" skipped="0">
    <testcase classname="peft-combined-bias-lost" name="with-bias" time="0.085" />
    <testcase classname="peft-combined-bias-lost" name="without-bias" time="0.059" />
    <testcase classname="peft-combined-bias-lost" name="fixed" time="0.096" />
  </testsuite>
  <testsuite name="peft-combined-rslora-overscaled" tests="3" time="0.311" failures="0" errors="0" skipped="0">
    <testcase classname="peft-combined-rslora-overscaled" name="rank-stabilised" time="0.121" />
    <testcase classname="peft-combined-rslora-overscaled" name="plain" time="0.129" />
    <testcase classname="peft-combined-rslora-overscaled" name="fixed" time="0.061" />
  </testsuite>
  <testsuite name="peft-dare-not-rescaled" tests="3" time="0.282" failures="0" errors="0" skipped="0">
    <testcase classname="peft-dare-not-rescaled" name="half-dropped" time="0.104" />
    <testcase classname="peft-dare-not-rescaled" name="none-dropped" time="0.1" />
    <testcase classname="peft-dare-not-rescaled" name="fixed" time="0.078" />
  </testsuite>
  <testsuite name="peft-fsdp-wrap-policy" tests="4" time="0.256" failures="0" errors="0" skipped="0">
    <testcase classname="peft-fsdp-wrap-policy" name="undeclared" time="0.087" />
    <testcase classname="peft-fsdp-wrap-policy" name="declared" time="0.034" />
    <testcase classname="peft-fsdp-wrap-policy" name="variable" time="0.04" />
    <testcase classname="peft-fsdp-wrap-policy" name="fixed" time="0.095" />
  </testsuite>
  <testsuite name="peft-ia3-unmerge-bias-squared" tests="3" time="0.170" failures="0" errors="0" skipped="0">
    <testcase classname="peft-ia3-unmerge-bias-squared" name="with-bias" time="0.07" />
    <testcase classname="peft-ia3-unmerge-bias-squared" name="without-bias" time="0.046" />
    <testcase classname="peft-ia3-unmerge-bias-squared" name="fixed" time="0.054" />
  </testsuite>
  <testsuite name="peft-merged-head-tied-again" tests="4" time="0.485" failures="0" errors="0" skipped="0">
    <testcase classname="peft-merged-head-tied-again" name="tied" time="0.217" />
    <testcase classname="peft-merged-head-tied-again" name="untied" time="0.083" />
    <testcase classname="peft-merged-head-tied-again" name="configuration-mended" time="0.071" />
    <testcase classname="peft-merged-head-tied-again" name="fixed" time="0.114" />
  </testsuite>
  <testsuite name="peft-padded-embedding-shrunk" tests="4" time="1.449" failures="0" errors="0" skipped="0">
    <testcase classname="peft-padded-embedding-shrunk" name="padded" time="0.635" />
    <testcase classname="peft-padded-embedding-shrunk" name="unpadded" time="0.117" />
    <testcase classname="peft-padded-embedding-shrunk" name="own-base" time="0.112" />
    <testcase classname="peft-padded-embedding-shrunk" name="fixed" time="0.585" />
  </testsuite>
  <testsuite name="peft-svd-combination-scaled-twice" tests="4" time="0.303" failures="0" errors="0" skipped="0">
    <testcase classname="peft-svd-combination-scaled-twice" name="alpha-twice-rank" time="0.117" />
    <testcase classname="peft-svd-combination-scaled-twice" name="alpha-is-rank" time="0.05" />
    <testcase classname="peft-svd-combination-scaled-twice" name="concatenated" time="0.049" />
    <testcase classname="peft-svd-combination-scaled-twice" name="fixed" time="0.087" />
  </testsuite>
  <testsuite name="peft-zero3-empty-modules" tests="4" time="1.119" failures="0" errors="0" skipped="0">
    <testcase classname="peft-zero3-empty-modules" name="lm-head" time="0.275" />
    <testcase classname="peft-zero3-empty-modules" name="lora-only" time="0.269" />
    <testcase classname="peft-zero3-empty-modules" name="gathered" time="0.297" />
    <testcase classname="peft-zero3-empty-modules" name="fixed" time="0.278" />
  </testsuite>
  <testsuite name="quanto-adapter-load-refused" tests="3" time="2.088" failures="0" errors="0" skipped="0">
    <testcase classname="quanto-adapter-load-refused" name="adapter-alone" time="1.077" />
    <testcase classname="quanto-adapter-load-refused" name="whole-model" time="0.033" />
    <testcase classname="quanto-adapter-load-refused" name="fixed" time="0.978" />
  </testsuite>
  <testsuite name="safetensors-numpy-transposed-scrambled" tests="3" time="0.332" failures="0" errors="0" skipped="0">
    <testcase classname="safetensors-numpy-transposed-scrambled" name="transposed" time="0.289" />
    <testcase classname="safetensors-numpy-transposed-scrambled" name="as-it-is" time="0.021" />
    <testcase classname="safetensors-numpy-transposed-scrambled" name="copied" time="0.022" />
  </testsuite>
  <testsuite name="sat-split-glm130b" tests="3" time="1.047" failures="0" errors="0" skipped="0">
    <testcase classname="sat-split-glm130b" name="glm130b" time="0.394" />
    <testcase classname="sat-split-glm130b" name="generic" time="0.296" />
    <testcase classname="sat-split-glm130b" name="strides" time="0.357" />
  </testsuite>
  <testsuite name="sentence-transformers-gist-positives-masked" tests="4" time="0.791" failures="0" errors="0" skipped="0">
    <testcase classname="sentence-transformers-gist-positives-masked" name="margin" time="0.224" />
    <testcase classname="sentence-transformers-gist-positives-masked" name="no-margin" time="0.221" />
    <testcase classname="sentence-transformers-gist-positives-masked" name="one-rank" time="0.094" />
    <testcase classname="sentence-transformers-gist-positives-masked" name="fixed" time="0.252" />
  </testsuite>
  <testsuite name="swift-zero2-resume" tests="4" time="7.033" failures="0" errors="0" skipped="0">
    <testcase classname="swift-zero2-resume" name="resume" time="1.902" />
    <testcase classname="swift-zero2-resume" name="no-plora" time="1.965" />
    <testcase classname="swift-zero2-resume" name="frozen-base" time="1.951" />
    <testcase classname="swift-zero2-resume" name="fixed" time="1.215" />
  </testsuite>
  <testsuite name="torch-all-reduce-uneven" tests="3" time="0.747" failures="0" errors="0" skipped="0">
    <testcase classname="torch-all-reduce-uneven" name="uneven" time="0.062" />
    <testcase classname="torch-all-reduce-uneven" name="even" time="0.601" />
    <testcase classname="torch-all-reduce-uneven" name="padded" time="0.084" />
  </testsuite>
  <testsuite name="torch-compiled-key-prefix" tests="3" time="1.288" failures="0" errors="0" skipped="0">
    <testcase classname="torch-compiled-key-prefix" name="wrapper" time="1.175" />
    <testcase classname="torch-compiled-key-prefix" name="model" time="0.059" />
    <testcase classname="torch-compiled-key-prefix" name="renamed" time="0.054" />
  </testsuite>
  <testsuite name="torch-dcp-frozen-state-lost" tests="3" time="0.718" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-frozen-state-lost" name="frozen" time="0.409" />
    <testcase classname="torch-dcp-frozen-state-lost" name="plain" time="0.192" />
    <testcase classname="torch-dcp-frozen-state-lost" name="unfrozen-for-load" time="0.117" />
  </testsuite>
  <testsuite name="torch-dcp-gradients-block-load" tests="3" time="0.547" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-gradients-block-load" name="after-warm-up" time="0.177" />
    <testcase classname="torch-dcp-gradients-block-load" name="fresh" time="0.195" />
    <testcase classname="torch-dcp-gradients-block-load" name="gradients-cleared" time="0.175" />
  </testsuite>
  <testsuite name="torch-dcp-state-dict-steps" tests="3" time="0.132" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-state-dict-steps" name="before-first-step" time="0.051" />
    <testcase classname="torch-dcp-state-dict-steps" name="after-first-step" time="0.038" />
    <testcase classname="torch-dcp-state-dict-steps" name="cleared" time="0.043" />
  </testsuite>
  <testsuite name="torch-ddp-static-graph-no-sync" tests="3" time="0.235" failures="0" errors="0" skipped="0">
    <testcase classname="torch-ddp-static-graph-no-sync" name="static" time="0.068" />
    <testcase classname="torch-ddp-static-graph-no-sync" name="dynamic" time="0.078" />
    <testcase classname="torch-ddp-static-graph-no-sync" name="always-synced" time="0.089" />
  </testsuite>
  <testsuite name="torch-ddp-unused-parameter" tests="3" time="0.245" failures="0" errors="0" skipped="0">
    <testcase classname="torch-ddp-unused-parameter" name="unused" time="0.101" />
    <testcase classname="torch-ddp-unused-parameter" name="frozen" time="0.071" />
    <testcase classname="torch-ddp-unused-parameter" name="searched" time="0.073" />
  </testsuite>
  <testsuite name="torch-dtensor-weighted-loss" tests="3" time="0.330" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dtensor-weighted-loss" name="weighted" time="0.119" />
    <testcase classname="torch-dtensor-weighted-loss" name="equal-weights" time="0.099" />
    <testcase classname="torch-dtensor-weighted-loss" name="summed" time="0.112" />
  </testsuite>
  <testsuite name="torch-flattened-gather-uneven" tests="4" time="0.516" failures="0" errors="0" skipped="0">
    <testcase classname="torch-flattened-gather-uneven" name="five-rows" time="0.141" />
    <testcase classname="torch-flattened-gather-uneven" name="eight-rows" time="0.117" />
    <testcase classname="torch-flattened-gather-uneven" name="not-flattened" time="0.103" />
    <testcase classname="torch-flattened-gather-uneven" name="in-two-steps" time="0.155" />
  </testsuite>
  <testsuite name="torch-fsdp-experts-mixed" tests="3" time="0.279" failures="0" errors="0" skipped="0">
    <testcase classname="torch-fsdp-experts-mixed" name="routed-apart" time="0.104" />
    <testcase classname="torch-fsdp-experts-mixed" name="routed-alike" time="0.092" />
    <testcase classname="torch-fsdp-experts-mixed" name="zeros-for-unused" time="0.083" />
  </testsuite>
  <testsuite name="torch-fsdp-frozen-first-forward" tests="2" time="0.170" failures="0" errors="0" skipped="0">
    <testcase classname="torch-fsdp-frozen-first-forward" name="frozen" time="0.078" />
    <testcase classname="torch-fsdp-frozen-first-forward" name="trainable" time="0.092" />
  </testsuite>
  <testsuite name="torch-fsdp-late-layer-dtype" tests="3" time="0.315" failures="0" errors="0" skipped="0">
    <testcase classname="torch-fsdp-late-layer-dtype" name="used-last" time="0.093" />
    <testcase classname="torch-fsdp-late-layer-dtype" name="used-first" time="0.128" />
    <testcase classname="torch-fsdp-late-layer-dtype" name="always-synced" time="0.094" />
  </testsuite>
  <testsuite name="torch-fsdp-mixed-dtypes" tests="3" time="0.221" failures="0" errors="0" skipped="0">
    <testcase classname="torch-fsdp-mixed-dtypes" name="one-unit" time="0.06" />
    <testcase classname="torch-fsdp-mixed-dtypes" name="float32" time="0.084" />
    <testcase classname="torch-fsdp-mixed-dtypes" name="own-unit" time="0.077" />
  </testsuite>
  <testsuite name="torch-hsdp-replicas-unsynced" tests="3" time="0.315" failures="0" errors="0" skipped="0">
    <testcase classname="torch-hsdp-replicas-unsynced" name="two-by-one" time="0.071" />
    <testcase classname="torch-hsdp-replicas-unsynced" name="two-by-two" time="0.158" />
    <testcase classname="torch-hsdp-replicas-unsynced" name="no-shard" time="0.086" />
  </testsuite>
  <testsuite name="torch-load-onto-first-gpu" tests="3" time="0.000" failures="0" errors="0" skipped="3">
    <testcase classname="torch-load-onto-first-gpu" name="unmapped" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torch-load-onto-first-gpu" name="saved-from-cpu" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torch-load-onto-first-gpu" name="mapped" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
  </testsuite>
  <testsuite name="torch-loss-parallel-log-softmax" tests="3" time="0.345" failures="0" errors="0" skipped="0">
    <testcase classname="torch-loss-parallel-log-softmax" name="distillation" time="0.106" />
    <testcase classname="torch-loss-parallel-log-softmax" name="cross-entropy" time="0.114" />
    <testcase classname="torch-loss-parallel-log-softmax" name="outside" time="0.125" />
  </testsuite>
  <testsuite name="torch-objects-on-one-gpu" tests="3" time="0.065" failures="0" errors="0" skipped="2">
    <testcase classname="torch-objects-on-one-gpu" name="no-device-set" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torch-objects-on-one-gpu" name="gloo" time="0.065" />
    <testcase classname="torch-objects-on-one-gpu" name="device-set" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
  </testsuite>
  <testsuite name="torch-pipeline-accumulation-rescaled" tests="3" time="0.216" failures="0" errors="0" skipped="0">
    <testcase classname="torch-pipeline-accumulation-rescaled" name="two-steps" time="0.073" />
    <testcase classname="torch-pipeline-accumulation-rescaled" name="one-step" time="0.07" />
    <testcase classname="torch-pipeline-accumulation-rescaled" name="scaled-loss" time="0.073" />
  </testsuite>
  <testsuite name="torch-pipeline-hooks-pile-up" tests="3" time="0.181" failures="0" errors="0" skipped="0">
    <testcase classname="torch-pipeline-hooks-pile-up" name="second-step" time="0.085" />
    <testcase classname="torch-pipeline-hooks-pile-up" name="first-step" time="0.04" />
    <testcase classname="torch-pipeline-hooks-pile-up" name="hook-on-view" time="0.056" />
  </testsuite>
  <testsuite name="torch-pipeline-probe-in-buffers" tests="3" time="0.237" failures="0" errors="0" skipped="0">
    <testcase classname="torch-pipeline-probe-in-buffers" name="probed" time="0.074" />
    <testcase classname="torch-pipeline-probe-in-buffers" name="frozen-statistics" time="0.087" />
    <testcase classname="torch-pipeline-probe-in-buffers" name="shapes-given" time="0.076" />
  </testsuite>
  <testsuite name="torch-pipeline-zero-bubble-ddp" tests="3" time="0.769" failures="0" errors="0" skipped="0">
    <testcase classname="torch-pipeline-zero-bubble-ddp" name="zero-bubble" time="0.263" />
    <testcase classname="torch-pipeline-zero-bubble-ddp" name="interleaved" time="0.184" />
    <testcase classname="torch-pipeline-zero-bubble-ddp" name="fsdp" time="0.322" />
  </testsuite>
  <testsuite name="torch-random-state-mapped" tests="3" time="0.084" failures="0" errors="0" skipped="1">
    <testcase classname="torch-random-state-mapped" name="mapped" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torch-random-state-mapped" name="unmapped" time="0.044" />
    <testcase classname="torch-random-state-mapped" name="moved-back" time="0.04" />
  </testsuite>
  <testsuite name="torch-resume-before-move" tests="2" time="0.061" failures="0" errors="0" skipped="1">
    <testcase classname="torch-resume-before-move" name="load-then-move" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torch-resume-before-move" name="move-then-load" time="0.061" />
  </testsuite>
  <testsuite name="torch-sampler-default-device" tests="3" time="0.214" failures="0" errors="0" skipped="1">
    <testcase classname="torch-sampler-default-device" name="shuffled" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torch-sampler-default-device" name="in-order" time="0.068" />
    <testcase classname="torch-sampler-default-device" name="drawn-on-cpu" time="0.146" />
  </testsuite>
  <testsuite name="torch-weights-only-resume" tests="3" time="0.152" failures="0" errors="0" skipped="0">
    <testcase classname="torch-weights-only-resume" name="object" time="0.055" />
    <testcase classname="torch-weights-only-resume" name="dict" time="0.036" />
    <testcase classname="torch-weights-only-resume" name="allowed" time="0.061" />
  </testsuite>
  <testsuite name="torchao-adam8bit-shard-size" tests="2" time="0.860" failures="0" errors="0" skipped="0">
    <testcase classname="torchao-adam8bit-shard-size" name="small-shards" time="0.617" />
    <testcase classname="torchao-adam8bit-shard-size" name="large-shards" time="0.243" />
  </testsuite>
  <testsuite name="torchao-excluded-layer-quantised" tests="3" time="0.153" failures="0" errors="0" skipped="0">
    <testcase classname="torchao-excluded-layer-quantised" name="by-pattern" time="0.051" />
    <testcase classname="torchao-excluded-layer-quantised" name="by-name" time="0.059" />
    <testcase classname="torchao-excluded-layer-quantised" name="fixed" time="0.043" />
  </testsuite>
  <testsuite name="torchao-float8-zero-row" tests="3" time="0.102" failures="0" errors="0" skipped="0">
    <testcase classname="torchao-float8-zero-row" name="padded" time="0.039" />
    <testcase classname="torchao-float8-zero-row" name="unpadded" time="0.033" />
    <testcase classname="torchao-float8-zero-row" name="one-scale" time="0.03" />
  </testsuite>
  <testsuite name="torchao-int8-scale-floor" tests="4" time="0.151" failures="0" errors="0" skipped="0">
    <testcase classname="torchao-int8-scale-floor" name="small-weights" time="0.049" />
    <testcase classname="torchao-int8-scale-floor" name="large-weights" time="0.031" />
    <testcase classname="torchao-int8-scale-floor" name="version-1" time="0.037" />
    <testcase classname="torchao-int8-scale-floor" name="fixed" time="0.034" />
  </testsuite>
  <testsuite name="torchao-qat-group-size" tests="4" time="0.260" failures="0" errors="0" skipped="0">
    <testcase classname="torchao-qat-group-size" name="groups-of-32" time="0.09" />
    <testcase classname="torchao-qat-group-size" name="groups-of-128" time="0.041" />
    <testcase classname="torchao-qat-group-size" name="own-quantiser" time="0.047" />
    <testcase classname="torchao-qat-group-size" name="fixed" time="0.082" />
  </testsuite>
  <testsuite name="torchdata-resume-empty-epoch" tests="3" time="0.583" failures="0" errors="0" skipped="0">
    <testcase classname="torchdata-resume-empty-epoch" name="between-epochs" time="0.485" />
    <testcase classname="torchdata-resume-empty-epoch" name="inside-an-epoch" time="0.038" />
    <testcase classname="torchdata-resume-empty-epoch" name="fixed" time="0.06" />
  </testsuite>
  <testsuite name="torchmetrics-compute-on-cpu" tests="3" time="0.352" failures="0" errors="0" skipped="1">
    <testcase classname="torchmetrics-compute-on-cpu" name="on-cpu" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torchmetrics-compute-on-cpu" name="on-device" time="0.2" />
    <testcase classname="torchmetrics-compute-on-cpu" name="gloo-group" time="0.152" />
  </testsuite>
  <testsuite name="torchmetrics-uneven-updates-hang" tests="2" time="11.137" failures="0" errors="0" skipped="0">
    <testcase classname="torchmetrics-uneven-updates-hang" name="uneven" time="11.077" />
    <testcase classname="torchmetrics-uneven-updates-hang" name="even" time="0.06" />
  </testsuite>
  <testsuite name="torchtitan-ddp-averaged-twice" tests="2" time="0.000" failures="0" errors="0" skipped="2">
    <testcase classname="torchtitan-ddp-averaged-twice" name="ddp" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torchtitan-ddp-averaged-twice" name="fsdp" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
  </testsuite>
  <testsuite name="torchtitan-pipeline-token-count" tests="2" time="0.000" failures="0" errors="0" skipped="2">
    <testcase classname="torchtitan-pipeline-token-count" name="pipeline" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torchtitan-pipeline-token-count" name="fsdp" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
  </testsuite>
  <testsuite name="torchtitan-router-gradient" tests="2" time="2.614" failures="0" errors="0" skipped="0">
    <testcase classname="torchtitan-router-gradient" name="scores-after" time="2.25" />
    <testcase classname="torchtitan-router-gradient" name="scores-before" time="0.364" />
  </testsuite>
  <testsuite name="transformers-balancing-loss-times-ranks" tests="3" time="0.697" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-balancing-loss-times-ranks" name="two-ranks" time="0.283" />
    <testcase classname="transformers-balancing-loss-times-ranks" name="one-rank" time="0.107" />
    <testcase classname="transformers-balancing-loss-times-ranks" name="halved" time="0.307" />
  </testsuite>
  <testsuite name="transformers-best-model-deadlock" tests="3" time="25.596" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-best-model-deadlock" name="slow-writer" time="21.076" />
    <testcase classname="transformers-best-model-deadlock" name="slow-reader" time="2.235" />
    <testcase classname="transformers-best-model-deadlock" name="fixed" time="2.285" />
  </testsuite>
  <testsuite name="transformers-context-parallel-eval-loss" tests="3" time="0.000" failures="0" errors="0" skipped="3">
    <testcase classname="transformers-context-parallel-eval-loss" name="cut" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="transformers-context-parallel-eval-loss" name="data-parallel" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="transformers-context-parallel-eval-loss" name="fixed" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
  </testsuite>
  <testsuite name="transformers-first-label-counted" tests="3" time="0.501" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-first-label-counted" name="padded" time="0.147" />
    <testcase classname="transformers-first-label-counted" name="flattened" time="0.125" />
    <testcase classname="transformers-first-label-counted" name="fixed" time="0.229" />
  </testsuite>
  <testsuite name="transformers-grad-accumulation" tests="3" time="2.661" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-grad-accumulation" name="unequal-rows" time="1.197" />
    <testcase classname="transformers-grad-accumulation" name="equal-rows" time="0.109" />
    <testcase classname="transformers-grad-accumulation" name="fixed" time="1.355" />
  </testsuite>
  <testsuite name="transformers-nemotron-embedding-renamed" tests="3" time="0.221" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-nemotron-embedding-renamed" name="published-names" time="0.13" />
    <testcase classname="transformers-nemotron-embedding-renamed" name="own-names" time="0.044" />
    <testcase classname="transformers-nemotron-embedding-renamed" name="fixed" time="0.047" />
  </testsuite>
  <testsuite name="transformers-packed-mask-ignored" tests="3" time="0.225" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-packed-mask-ignored" name="mask-of-ones" time="0.089" />
    <testcase classname="transformers-packed-mask-ignored" name="cache" time="0.076" />
    <testcase classname="transformers-packed-mask-ignored" name="position-ids-alone" time="0.06" />
  </testsuite>
  <testsuite name="transformers-resume-data-order" tests="4" time="1.011" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-resume-data-order" name="second-epoch" time="0.244" />
    <testcase classname="transformers-resume-data-order" name="first-epoch" time="0.307" />
    <testcase classname="transformers-resume-data-order" name="fixed" time="0.218" />
    <testcase classname="transformers-resume-data-order" name="newer-accelerate" time="0.242" />
  </testsuite>
  <testsuite name="transformers-resume-experts-unconverted" tests="3" time="0.743" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-resume-experts-unconverted" name="experts" time="0.26" />
    <testcase classname="transformers-resume-experts-unconverted" name="dense" time="0.196" />
    <testcase classname="transformers-resume-experts-unconverted" name="loaded-first" time="0.287" />
  </testsuite>
  <testsuite name="transformers-resume-fewer-gpus" tests="3" time="2.828" failures="0" errors="0" skipped="1">
    <testcase classname="transformers-resume-fewer-gpus" name="smaller-nodes" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="transformers-resume-fewer-gpus" name="same-node" time="1.654" />
    <testcase classname="transformers-resume-fewer-gpus" name="fixed" time="1.174" />
  </testsuite>
  <testsuite name="transformers-router-gradient-partial" tests="3" time="0.972" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-router-gradient-partial" name="expert-parallel" time="0.346" />
    <testcase classname="transformers-router-gradient-partial" name="tensor-parallel" time="0.425" />
    <testcase classname="transformers-router-gradient-partial" name="fixed" time="0.201" />
  </testsuite>
  <testsuite name="transformers-unrouted-slots-gradient" tests="3" time="0.589" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-unrouted-slots-gradient" name="batched" time="0.199" />
    <testcase classname="transformers-unrouted-slots-gradient" name="grouped" time="0.199" />
    <testcase classname="transformers-unrouted-slots-gradient" name="fixed" time="0.191" />
  </testsuite>
  <testsuite name="trl-dapo-generation-window" tests="3" time="0.577" failures="0" errors="0" skipped="0">
    <testcase classname="trl-dapo-generation-window" name="two-generations" time="0.186" />
    <testcase classname="trl-dapo-generation-window" name="one-generation" time="0.173" />
    <testcase classname="trl-dapo-generation-window" name="fixed" time="0.218" />
  </testsuite>
  <testsuite name="trl-liger-dpo-unsynced" tests="4" time="1.786" failures="0" errors="0" skipped="0">
    <testcase classname="trl-liger-dpo-unsynced" name="fused" time="0.526" />
    <testcase classname="trl-liger-dpo-unsynced" name="fused-same-pair" time="0.365" />
    <testcase classname="trl-liger-dpo-unsynced" name="plain" time="0.527" />
    <testcase classname="trl-liger-dpo-unsynced" name="fixed" time="0.368" />
  </testsuite>
  <testsuite name="trl-masked-tokens-counted" tests="3" time="0.678" failures="0" errors="0" skipped="0">
    <testcase classname="trl-masked-tokens-counted" name="truncated" time="0.31" />
    <testcase classname="trl-masked-tokens-counted" name="all-ended" time="0.222" />
    <testcase classname="trl-masked-tokens-counted" name="fixed" time="0.146" />
  </testsuite>
  <testsuite name="trl-metrics-mean-of-ranks" tests="3" time="1.082" failures="0" errors="0" skipped="0">
    <testcase classname="trl-metrics-mean-of-ranks" name="uneven" time="0.387" />
    <testcase classname="trl-metrics-mean-of-ranks" name="even" time="0.44" />
    <testcase classname="trl-metrics-mean-of-ranks" name="fixed" time="0.255" />
  </testsuite>
  <testsuite name="trl-orpo-accumulation-summed" tests="4" time="1.051" failures="0" errors="0" skipped="0">
    <testcase classname="trl-orpo-accumulation-summed" name="accumulated" time="0.326" />
    <testcase classname="trl-orpo-accumulation-summed" name="one-batch" time="0.236" />
    <testcase classname="trl-orpo-accumulation-summed" name="flag-cleared" time="0.251" />
    <testcase classname="trl-orpo-accumulation-summed" name="fixed" time="0.238" />
  </testsuite>
  <testsuite name="trl-packing-context-parallel" tests="3" time="0.000" failures="0" errors="0" skipped="3">
    <testcase classname="trl-packing-context-parallel" name="packed" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="trl-packing-context-parallel" name="padded" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="trl-packing-context-parallel" name="fixed" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
  </testsuite>
  <testsuite name="trl-packing-splits-conversations" tests="3" time="0.211" failures="0" errors="0" skipped="0">
    <testcase classname="trl-packing-splits-conversations" name="too-long" time="0.064" />
    <testcase classname="trl-packing-splits-conversations" name="fitting" time="0.046" />
    <testcase classname="trl-packing-splits-conversations" name="fixed" time="0.101" />
  </testsuite>
  <testsuite name="trl-weight-sync-drift" tests="3" time="0.763" failures="0" errors="0" skipped="0">
    <testcase classname="trl-weight-sync-drift" name="bfloat16" time="0.372" />
    <testcase classname="trl-weight-sync-drift" name="float32" time="0.216" />
    <testcase classname="trl-weight-sync-drift" name="fixed" time="0.175" />
  </testsuite>
  <testsuite name="trl-wrapped-packing-repeats" tests="4" time="0.341" failures="0" errors="0" skipped="0">
    <testcase classname="trl-wrapped-packing-repeats" name="three-batches" time="0.097" />
    <testcase classname="trl-wrapped-packing-repeats" name="one-batch" time="0.066" />
    <testcase classname="trl-wrapped-packing-repeats" name="unbatched" time="0.09" />
    <testcase classname="trl-wrapped-packing-repeats" name="fixed" time="0.088" />
  </testsuite>
  <testsuite name="verl-critic-loss-per-microbatch" tests="3" time="1.886" failures="0" errors="0" skipped="0">
    <testcase classname="verl-critic-loss-per-microbatch" name="two-microbatches" time="0.633" />
    <testcase classname="verl-critic-loss-per-microbatch" name="one-microbatch" time="0.547" />
    <testcase classname="verl-critic-loss-per-microbatch" name="fixed" time="0.706" />
  </testsuite>
  <testsuite name="verl-merged-lora-not-sent" tests="3" time="3.893" failures="0" errors="0" skipped="0">
    <testcase classname="verl-merged-lora-not-sent" name="trained" time="1.537" />
    <testcase classname="verl-merged-lora-not-sent" name="untrained" time="1.011" />
    <testcase classname="verl-merged-lora-not-sent" name="fixed" time="1.345" />
  </testsuite>
  <testsuite name="verl-return-stops-at-tool-output" tests="3" time="0.127" failures="0" errors="0" skipped="0">
    <testcase classname="verl-return-stops-at-tool-output" name="tool-output" time="0.054" />
    <testcase classname="verl-return-stops-at-tool-output" name="padding" time="0.036" />
    <testcase classname="verl-return-stops-at-tool-output" name="fixed" time="0.037" />
  </testsuite>
  <testsuite name="yunchang-ring-padded-lse" tests="3" time="0.000" failures="0" errors="0" skipped="3">
    <testcase classname="yunchang-ring-padded-lse" name="sixteen-tokens" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="yunchang-ring-padded-lse" name="thirty-two-tokens" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="yunchang-ring-padded-lse" name="flash" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
  </testsuite>
</testsuites>
