<?xml version="1.0" encoding="utf-8"?>
<testsuites name="shardcase" tests="436" time="213.499" failures="0" errors="0" skipped="30">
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
  <testsuite name="accelerate-skip-batches-epoch" tests="4" time="0.807" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-skip-batches-epoch" name="second-epoch" time="0.681" />
    <testcase classname="accelerate-skip-batches-epoch" name="first-epoch" time="0.039" />
    <testcase classname="accelerate-skip-batches-epoch" name="set-again" time="0.054" />
    <testcase classname="accelerate-skip-batches-epoch" name="fixed" time="0.033" />
  </testsuite>
  <testsuite name="accelerate-stateful-shuffle-lost" tests="3" time="1.374" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-stateful-shuffle-lost" name="second-epoch" time="1.164" />
    <testcase classname="accelerate-stateful-shuffle-lost" name="first-epoch" time="0.091" />
    <testcase classname="accelerate-stateful-shuffle-lost" name="seedable" time="0.119" />
  </testsuite>
  <testsuite name="accelerate-tied-weights-load" tests="4" time="2.657" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-tied-weights-load" name="tied" time="1.467" />
    <testcase classname="accelerate-tied-weights-load" name="untied" time="0.057" />
    <testcase classname="accelerate-tied-weights-load" name="pickled" time="0.056" />
    <testcase classname="accelerate-tied-weights-load" name="fixed" time="1.077" />
  </testsuite>
  <testsuite name="bitsandbytes-4bit-scales-not-loaded" tests="4" time="0.312" failures="0" errors="0" skipped="0">
    <testcase classname="bitsandbytes-4bit-scales-not-loaded" name="lenient" time="0.137" />
    <testcase classname="bitsandbytes-4bit-scales-not-loaded" name="strict" time="0.068" />
    <testcase classname="bitsandbytes-4bit-scales-not-loaded" name="same-scales" time="0.068" />
    <testcase classname="bitsandbytes-4bit-scales-not-loaded" name="prequantized" time="0.039" />
  </testsuite>
  <testsuite name="bitsandbytes-fsdp-flat-state" tests="3" time="0.510" failures="0" errors="0" skipped="0">
    <testcase classname="bitsandbytes-fsdp-flat-state" name="one-unit" time="0.181" />
    <testcase classname="bitsandbytes-fsdp-flat-state" name="unit-for-each" time="0.17" />
    <testcase classname="bitsandbytes-fsdp-flat-state" name="original-parameters" time="0.159" />
  </testsuite>
  <testsuite name="colossalai-chatglm-multi-query" tests="3" time="1.306" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-multi-query" name="multi-query" time="0.421" />
    <testcase classname="colossalai-chatglm-multi-query" name="multi-head" time="0.285" />
    <testcase classname="colossalai-chatglm-multi-query" name="regrouped" time="0.6" />
  </testsuite>
  <testsuite name="colossalai-chatglm-policy" tests="4" time="1.652" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-policy" name="rpc-worker" time="0.641" />
    <testcase classname="colossalai-chatglm-policy" name="engine" time="0.263" />
    <testcase classname="colossalai-chatglm-policy" name="llama" time="0.419" />
    <testcase classname="colossalai-chatglm-policy" name="shardformer" time="0.329" />
  </testsuite>
  <testsuite name="compressed-tensors-block-size-guessed" tests="4" time="0.265" failures="0" errors="0" skipped="0">
    <testcase classname="compressed-tensors-block-size-guessed" name="partial-block" time="0.075" />
    <testcase classname="compressed-tensors-block-size-guessed" name="one-column" time="0.064" />
    <testcase classname="compressed-tensors-block-size-guessed" name="whole-blocks" time="0.059" />
    <testcase classname="compressed-tensors-block-size-guessed" name="fixed" time="0.067" />
  </testsuite>
  <testsuite name="compressed-tensors-rotation-skips-bias" tests="3" time="0.183" failures="0" errors="0" skipped="0">
    <testcase classname="compressed-tensors-rotation-skips-bias" name="with-bias" time="0.069" />
    <testcase classname="compressed-tensors-rotation-skips-bias" name="without-bias" time="0.073" />
    <testcase classname="compressed-tensors-rotation-skips-bias" name="fixed" time="0.041" />
  </testsuite>
  <testsuite name="datasets-filter-resume-skips" tests="3" time="1.234" failures="0" errors="0" skipped="0">
    <testcase classname="datasets-filter-resume-skips" name="filtered" time="0.883" />
    <testcase classname="datasets-filter-resume-skips" name="unfiltered" time="0.178" />
    <testcase classname="datasets-filter-resume-skips" name="fixed" time="0.173" />
  </testsuite>
  <testsuite name="datasets-second-resume-restarts" tests="3" time="0.449" failures="0" errors="0" skipped="0">
    <testcase classname="datasets-second-resume-restarts" name="twice" time="0.18" />
    <testcase classname="datasets-second-resume-restarts" name="once" time="0.122" />
    <testcase classname="datasets-second-resume-restarts" name="fixed" time="0.147" />
  </testsuite>
  <testsuite name="datasets-skip-undoes-split" tests="3" time="1.094" failures="0" errors="0" skipped="0">
    <testcase classname="datasets-skip-undoes-split" name="skip" time="0.909" />
    <testcase classname="datasets-skip-undoes-split" name="no-skip" time="0.111" />
    <testcase classname="datasets-skip-undoes-split" name="fixed" time="0.074" />
  </testsuite>
  <testsuite name="deepspeed-accumulation-twice" tests="3" time="0.855" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-accumulation-twice" name="loss-and-logits" time="0.376" />
    <testcase classname="deepspeed-accumulation-twice" name="loss-alone" time="0.238" />
    <testcase classname="deepspeed-accumulation-twice" name="fixed" time="0.241" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-adam-lost" tests="3" time="0.573" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage0" time="0.221" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage1" time="0.175" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="fixed" time="0.177" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-load" tests="4" time="0.555" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-load" name="weights-only" time="0.127" />
    <testcase classname="deepspeed-bf16-stage0-load" name="with-optimizer" time="0.123" />
    <testcase classname="deepspeed-bf16-stage0-load" name="stage1" time="0.13" />
    <testcase classname="deepspeed-bf16-stage0-load" name="fixed" time="0.175" />
  </testsuite>
  <testsuite name="deepspeed-expert-gradient-scale" tests="3" time="0.808" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-expert-gradient-scale" name="split" time="0.22" />
    <testcase classname="deepspeed-expert-gradient-scale" name="replicated" time="0.269" />
    <testcase classname="deepspeed-expert-gradient-scale" name="fixed" time="0.319" />
  </testsuite>
  <testsuite name="deepspeed-expert-norms-averaged" tests="3" time="3.558" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-expert-norms-averaged" name="split" time="0.207" />
    <testcase classname="deepspeed-expert-norms-averaged" name="replicated" time="0.207" />
    <testcase classname="deepspeed-expert-norms-averaged" name="fixed" time="3.144" />
  </testsuite>
  <testsuite name="deepspeed-float8-weights-cast" tests="3" time="0.268" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-float8-weights-cast" name="float8" time="0.103" />
    <testcase classname="deepspeed-float8-weights-cast" name="bytes" time="0.082" />
    <testcase classname="deepspeed-float8-weights-cast" name="fixed" time="0.083" />
  </testsuite>
  <testsuite name="deepspeed-last-microbatch-unreduced" tests="3" time="0.680" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-last-microbatch-unreduced" name="float32-sums" time="0.217" />
    <testcase classname="deepspeed-last-microbatch-unreduced" name="bfloat16-sums" time="0.198" />
    <testcase classname="deepspeed-last-microbatch-unreduced" name="fixed" time="0.265" />
  </testsuite>
  <testsuite name="deepspeed-muon-split-matrix" tests="4" time="0.648" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-muon-split-matrix" name="three-layers" time="0.172" />
    <testcase classname="deepspeed-muon-split-matrix" name="two-layers" time="0.124" />
    <testcase classname="deepspeed-muon-split-matrix" name="all-reduced" time="0.152" />
    <testcase classname="deepspeed-muon-split-matrix" name="fixed" time="0.2" />
  </testsuite>
  <testsuite name="deepspeed-offload-drops-microbatches" tests="4" time="0.770" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-offload-drops-microbatches" name="four-microbatches" time="0.165" />
    <testcase classname="deepspeed-offload-drops-microbatches" name="two-microbatches" time="0.159" />
    <testcase classname="deepspeed-offload-drops-microbatches" name="not-offloaded" time="0.19" />
    <testcase classname="deepspeed-offload-drops-microbatches" name="fixed" time="0.256" />
  </testsuite>
  <testsuite name="deepspeed-pipeline-checkpointed-embedding" tests="3" time="0.577" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-pipeline-checkpointed-embedding" name="checkpointed" time="0.162" />
    <testcase classname="deepspeed-pipeline-checkpointed-embedding" name="not-checkpointed" time="0.21" />
    <testcase classname="deepspeed-pipeline-checkpointed-embedding" name="blocks-only" time="0.205" />
  </testsuite>
  <testsuite name="deepspeed-pipeline-scaled-per-stage" tests="3" time="0.673" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-pipeline-scaled-per-stage" name="four-micro-batches" time="0.189" />
    <testcase classname="deepspeed-pipeline-scaled-per-stage" name="one-micro-batch" time="0.185" />
    <testcase classname="deepspeed-pipeline-scaled-per-stage" name="fixed" time="0.299" />
  </testsuite>
  <testsuite name="deepspeed-reordered-parameters" tests="3" time="5.967" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-reordered-parameters" name="reordered" time="4.797" />
    <testcase classname="deepspeed-reordered-parameters" name="same-order" time="0.539" />
    <testcase classname="deepspeed-reordered-parameters" name="universal" time="0.631" />
  </testsuite>
  <testsuite name="deepspeed-stage0-extra-step" tests="3" time="0.366" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-stage0-extra-step" name="stage0" time="0.114" />
    <testcase classname="deepspeed-stage0-extra-step" name="fp32" time="0.097" />
    <testcase classname="deepspeed-stage0-extra-step" name="stage1" time="0.155" />
  </testsuite>
  <testsuite name="deepspeed-tiled-loss-unweighted" tests="3" time="0.211" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-tiled-loss-unweighted" name="prompt" time="0.093" />
    <testcase classname="deepspeed-tiled-loss-unweighted" name="no-prompt" time="0.06" />
    <testcase classname="deepspeed-tiled-loss-unweighted" name="summed" time="0.058" />
  </testsuite>
  <testsuite name="deepspeed-topk-drops-tokens" tests="4" time="27.304" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-topk-drops-tokens" name="top-3" time="0.207" />
    <testcase classname="deepspeed-topk-drops-tokens" name="top-2" time="0.247" />
    <testcase classname="deepspeed-topk-drops-tokens" name="no-dropping" time="0.213" />
    <testcase classname="deepspeed-topk-drops-tokens" name="fixed" time="26.637" />
  </testsuite>
  <testsuite name="deepspeed-ulysses-checkpoint-rank" tests="3" time="0.854" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-ulysses-checkpoint-rank" name="sequence-parallel" time="0.29" />
    <testcase classname="deepspeed-ulysses-checkpoint-rank" name="data-parallel" time="0.266" />
    <testcase classname="deepspeed-ulysses-checkpoint-rank" name="fixed" time="0.298" />
  </testsuite>
  <testsuite name="deepspeed-ulysses-sequence-first" tests="3" time="0.544" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-ulysses-sequence-first" name="sequence-first" time="0.197" />
    <testcase classname="deepspeed-ulysses-sequence-first" name="batch-first" time="0.111" />
    <testcase classname="deepspeed-ulysses-sequence-first" name="fixed" time="0.236" />
  </testsuite>
  <testsuite name="deepspeed-ulysses-zero3-averaged" tests="3" time="0.706" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-ulysses-zero3-averaged" name="stage-3" time="0.236" />
    <testcase classname="deepspeed-ulysses-zero3-averaged" name="stage-2" time="0.213" />
    <testcase classname="deepspeed-ulysses-zero3-averaged" name="fixed" time="0.257" />
  </testsuite>
  <testsuite name="deepspeed-universal-frozen-skipped" tests="3" time="1.625" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-frozen-skipped" name="universal" time="0.614" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="direct" time="0.449" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="module-loaded" time="0.562" />
  </testsuite>
  <testsuite name="deepspeed-universal-multi-node" tests="3" time="1.836" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-multi-node" name="two-nodes" time="0.511" />
    <testcase classname="deepspeed-universal-multi-node" name="one-node" time="0.483" />
    <testcase classname="deepspeed-universal-multi-node" name="fixed" time="0.842" />
  </testsuite>
  <testsuite name="deepspeed-universal-zero3-groups" tests="5" time="2.074" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-zero3-groups" name="two-groups" time="0.311" />
    <testcase classname="deepspeed-universal-zero3-groups" name="sub-groups" time="0.276" />
    <testcase classname="deepspeed-universal-zero3-groups" name="one-group" time="0.408" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed" time="0.551" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed-sub-groups" time="0.528" />
  </testsuite>
  <testsuite name="deepspeed-warmup-group-lr" tests="3" time="0.148" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-warmup-group-lr" name="from-optimizer" time="0.049" />
    <testcase classname="deepspeed-warmup-group-lr" name="listed" time="0.046" />
    <testcase classname="deepspeed-warmup-group-lr" name="fixed" time="0.053" />
  </testsuite>
  <testsuite name="deepspeed-zero-to-fp32-garbage" tests="4" time="0.749" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="to-file" time="0.193" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="in-memory" time="0.167" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="one-shard" time="0.173" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="fixed" time="0.216" />
  </testsuite>
  <testsuite name="diffusers-ulysses-backward" tests="3" time="0.525" failures="0" errors="0" skipped="0">
    <testcase classname="diffusers-ulysses-backward" name="training" time="0.131" />
    <testcase classname="diffusers-ulysses-backward" name="inference" time="0.206" />
    <testcase classname="diffusers-ulysses-backward" name="fixed" time="0.188" />
  </testsuite>
  <testsuite name="glm130b-int4-mp2" tests="8" time="11.738" failures="0" errors="0" skipped="0">
    <testcase classname="glm130b-int4-mp2" name="tiny" time="1.717" />
    <testcase classname="glm130b-int4-mp2" name="wrong-degree" time="1.378" />
    <testcase classname="glm130b-int4-mp2" name="wrong-format" time="0.465" />
    <testcase classname="glm130b-int4-mp2" name="full-size" time="2.915" />
    <testcase classname="glm130b-int4-mp2" name="full-size-mp4" time="1.571" />
    <testcase classname="glm130b-int4-mp2" name="reported-release" time="0.536" />
    <testcase classname="glm130b-int4-mp2" name="matching" time="0.81" />
    <testcase classname="glm130b-int4-mp2" name="converted" time="2.346" />
  </testsuite>
  <testsuite name="liger-tiled-mlp-ddp" tests="3" time="0.284" failures="0" errors="0" skipped="0">
    <testcase classname="liger-tiled-mlp-ddp" name="two-tiles" time="0.093" />
    <testcase classname="liger-tiled-mlp-ddp" name="one-tile" time="0.087" />
    <testcase classname="liger-tiled-mlp-ddp" name="fixed" time="0.104" />
  </testsuite>
  <testsuite name="lightning-log-cpu-tensor" tests="3" time="0.350" failures="0" errors="0" skipped="1">
    <testcase classname="lightning-log-cpu-tensor" name="cpu-tensor" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="lightning-log-cpu-tensor" name="device-tensor" time="0.162" />
    <testcase classname="lightning-log-cpu-tensor" name="number" time="0.188" />
  </testsuite>
  <testsuite name="lightning-unseeded-ranks-overlap" tests="3" time="1.845" failures="0" errors="0" skipped="0">
    <testcase classname="lightning-unseeded-ranks-overlap" name="unseeded" time="0.917" />
    <testcase classname="lightning-unseeded-ranks-overlap" name="seeded" time="0.185" />
    <testcase classname="lightning-unseeded-ranks-overlap" name="fixed" time="0.743" />
  </testsuite>
  <testsuite name="lightning-unsized-val-resume" tests="4" time="0.532" failures="0" errors="0" skipped="0">
    <testcase classname="lightning-unsized-val-resume" name="unsized" time="0.114" />
    <testcase classname="lightning-unsized-val-resume" name="sized" time="0.179" />
    <testcase classname="lightning-unsized-val-resume" name="other-step" time="0.116" />
    <testcase classname="lightning-unsized-val-resume" name="fixed" time="0.123" />
  </testsuite>
  <testsuite name="litdata-parquet-row-groups" tests="5" time="1.942" failures="0" errors="0" skipped="0">
    <testcase classname="litdata-parquet-row-groups" name="epoch" time="0.866" />
    <testcase classname="litdata-parquet-row-groups" name="wrong-rows" time="0.265" />
    <testcase classname="litdata-parquet-row-groups" name="even" time="0.251" />
    <testcase classname="litdata-parquet-row-groups" name="whole-file" time="0.248" />
    <testcase classname="litdata-parquet-row-groups" name="fixed" time="0.312" />
  </testsuite>
  <testsuite name="litgpt-gemma3-exported-as-llama" tests="3" time="0.328" failures="0" errors="0" skipped="0">
    <testcase classname="litgpt-gemma3-exported-as-llama" name="command" time="0.098" />
    <testcase classname="litgpt-gemma3-exported-as-llama" name="own-table" time="0.103" />
    <testcase classname="litgpt-gemma3-exported-as-llama" name="fixed" time="0.127" />
  </testsuite>
  <testsuite name="litgpt-lora-merge-head-size" tests="4" time="0.191" failures="0" errors="0" skipped="0">
    <testcase classname="litgpt-lora-merge-head-size" name="wide-heads" time="0.061" />
    <testcase classname="litgpt-lora-merge-head-size" name="usual-heads" time="0.041" />
    <testcase classname="litgpt-lora-merge-head-size" name="keys-too" time="0.044" />
    <testcase classname="litgpt-lora-merge-head-size" name="fixed" time="0.045" />
  </testsuite>
  <testsuite name="mbridge-experts-exported-halved" tests="2" time="1.276" failures="0" errors="0" skipped="0">
    <testcase classname="mbridge-experts-exported-halved" name="own-degree" time="0.515" />
    <testcase classname="mbridge-experts-exported-halved" name="same-degree" time="0.761" />
  </testsuite>
  <testsuite name="mbridge-tied-head-loses-file" tests="3" time="1.625" failures="0" errors="0" skipped="0">
    <testcase classname="mbridge-tied-head-loses-file" name="head-in-index" time="0.505" />
    <testcase classname="mbridge-tied-head-loses-file" name="untied" time="0.481" />
    <testcase classname="mbridge-tied-head-loses-file" name="head-left-out" time="0.639" />
  </testsuite>
  <testsuite name="megatron-attention-sink-norm" tests="4" time="3.492" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-attention-sink-norm" name="learnable" time="1.357" />
    <testcase classname="megatron-attention-sink-norm" name="fixed-sink" time="0.558" />
    <testcase classname="megatron-attention-sink-norm" name="marked" time="0.607" />
    <testcase classname="megatron-attention-sink-norm" name="fixed" time="0.97" />
  </testsuite>
  <testsuite name="megatron-balancing-loss-tensor-parallel" tests="4" time="1.835" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-balancing-loss-tensor-parallel" name="per-token" time="0.438" />
    <testcase classname="megatron-balancing-loss-tensor-parallel" name="mean" time="0.414" />
    <testcase classname="megatron-balancing-loss-tensor-parallel" name="doubled" time="0.382" />
    <testcase classname="megatron-balancing-loss-tensor-parallel" name="fixed" time="0.601" />
  </testsuite>
  <testsuite name="megatron-expert-bias-padding" tests="3" time="0.267" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-expert-bias-padding" name="masked" time="0.101" />
    <testcase classname="megatron-expert-bias-padding" name="unmasked" time="0.078" />
    <testcase classname="megatron-expert-bias-padding" name="fixed" time="0.088" />
  </testsuite>
  <testsuite name="megatron-expert-shards-averaged" tests="3" time="2.096" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-expert-shards-averaged" name="expert-tensor-parallel" time="0.846" />
    <testcase classname="megatron-expert-shards-averaged" name="expert-parallel" time="0.59" />
    <testcase classname="megatron-expert-shards-averaged" name="fixed" time="0.66" />
  </testsuite>
  <testsuite name="megatron-gathered-logits-loss" tests="2" time="0.972" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-gathered-logits-loss" name="gathered" time="0.474" />
    <testcase classname="megatron-gathered-logits-loss" name="sharded" time="0.498" />
  </testsuite>
  <testsuite name="megatron-global-balancing-data-parallel" tests="3" time="0.970" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-global-balancing-data-parallel" name="global" time="0.401" />
    <testcase classname="megatron-global-balancing-data-parallel" name="per-sequence" time="0.296" />
    <testcase classname="megatron-global-balancing-data-parallel" name="doubled" time="0.273" />
  </testsuite>
  <testsuite name="megatron-interleaved-messages-swapped" tests="4" time="2.216" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-interleaved-messages-swapped" name="batched" time="0.518" />
    <testcase classname="megatron-interleaved-messages-swapped" name="not-interleaved" time="0.485" />
    <testcase classname="megatron-interleaved-messages-swapped" name="separate" time="0.604" />
    <testcase classname="megatron-interleaved-messages-swapped" name="fixed" time="0.609" />
  </testsuite>
  <testsuite name="megatron-label-smoothing-shard" tests="2" time="0.678" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-label-smoothing-shard" name="smoothed" time="0.354" />
    <testcase classname="megatron-label-smoothing-shard" name="plain" time="0.324" />
  </testsuite>
  <testsuite name="megatron-recompute-past-stage" tests="3" time="1.637" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-recompute-past-stage" name="pairs" time="0.451" />
    <testcase classname="megatron-recompute-past-stage" name="triples" time="0.597" />
    <testcase classname="megatron-recompute-past-stage" name="fixed" time="0.589" />
  </testsuite>
  <testsuite name="megatron-resume-group-lr" tests="3" time="0.542" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-resume-group-lr" name="decoupled" time="0.186" />
    <testcase classname="megatron-resume-group-lr" name="one-rate" time="0.18" />
    <testcase classname="megatron-resume-group-lr" name="fixed" time="0.176" />
  </testsuite>
  <testsuite name="megatron-sequence-balancing-microbatch" tests="3" time="0.298" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-sequence-balancing-microbatch" name="per-token" time="0.092" />
    <testcase classname="megatron-sequence-balancing-microbatch" name="mean" time="0.073" />
    <testcase classname="megatron-sequence-balancing-microbatch" name="fixed" time="0.133" />
  </testsuite>
  <testsuite name="megatron-strided-gradient-unsummed" tests="3" time="0.639" failures="0" errors="0" skipped="0">
    <testcase classname="megatron-strided-gradient-unsummed" name="transposed" time="0.231" />
    <testcase classname="megatron-strided-gradient-unsummed" name="contiguous" time="0.171" />
    <testcase classname="megatron-strided-gradient-unsummed" name="fixed" time="0.237" />
  </testsuite>
  <testsuite name="mergekit-cohere-norms-dropped" tests="3" time="0.622" failures="0" errors="0" skipped="0">
    <testcase classname="mergekit-cohere-norms-dropped" name="with-norms" time="0.196" />
    <testcase classname="mergekit-cohere-norms-dropped" name="without-norms" time="0.129" />
    <testcase classname="mergekit-cohere-norms-dropped" name="fixed" time="0.297" />
  </testsuite>
  <testsuite name="peft-combined-bias-lost" tests="3" time="0.202" failures="0" errors="0" skipped="0">
    <testcase classname="peft-combined-bias-lost" name="with-bias" time="0.069" />
    <testcase classname="peft-combined-bias-lost" name="without-bias" time="0.062" />
    <testcase classname="peft-combined-bias-lost" name="fixed" time="0.071" />
  </testsuite>
  <testsuite name="peft-combined-rslora-overscaled" tests="3" time="0.267" failures="0" errors="0" skipped="0">
    <testcase classname="peft-combined-rslora-overscaled" name="rank-stabilised" time="0.111" />
    <testcase classname="peft-combined-rslora-overscaled" name="plain" time="0.067" />
    <testcase classname="peft-combined-rslora-overscaled" name="fixed" time="0.089" />
  </testsuite>
  <testsuite name="peft-dare-not-rescaled" tests="3" time="0.246" failures="0" errors="0" skipped="0">
    <testcase classname="peft-dare-not-rescaled" name="half-dropped" time="0.088" />
    <testcase classname="peft-dare-not-rescaled" name="none-dropped" time="0.082" />
    <testcase classname="peft-dare-not-rescaled" name="fixed" time="0.076" />
  </testsuite>
  <testsuite name="peft-fsdp-wrap-policy" tests="4" time="0.387" failures="0" errors="0" skipped="0">
    <testcase classname="peft-fsdp-wrap-policy" name="undeclared" time="0.087" />
    <testcase classname="peft-fsdp-wrap-policy" name="declared" time="0.037" />
    <testcase classname="peft-fsdp-wrap-policy" name="variable" time="0.025" />
    <testcase classname="peft-fsdp-wrap-policy" name="fixed" time="0.238" />
  </testsuite>
  <testsuite name="peft-ia3-unmerge-bias-squared" tests="3" time="0.200" failures="0" errors="0" skipped="0">
    <testcase classname="peft-ia3-unmerge-bias-squared" name="with-bias" time="0.078" />
    <testcase classname="peft-ia3-unmerge-bias-squared" name="without-bias" time="0.062" />
    <testcase classname="peft-ia3-unmerge-bias-squared" name="fixed" time="0.06" />
  </testsuite>
  <testsuite name="peft-merged-head-tied-again" tests="4" time="0.634" failures="0" errors="0" skipped="0">
    <testcase classname="peft-merged-head-tied-again" name="tied" time="0.186" />
    <testcase classname="peft-merged-head-tied-again" name="untied" time="0.203" />
    <testcase classname="peft-merged-head-tied-again" name="configuration-mended" time="0.122" />
    <testcase classname="peft-merged-head-tied-again" name="fixed" time="0.123" />
  </testsuite>
  <testsuite name="peft-padded-embedding-shrunk" tests="4" time="2.431" failures="0" errors="0" skipped="0">
    <testcase classname="peft-padded-embedding-shrunk" name="padded" time="1.148" />
    <testcase classname="peft-padded-embedding-shrunk" name="unpadded" time="0.179" />
    <testcase classname="peft-padded-embedding-shrunk" name="own-base" time="0.182" />
    <testcase classname="peft-padded-embedding-shrunk" name="fixed" time="0.922" />
  </testsuite>
  <testsuite name="peft-svd-combination-scaled-twice" tests="4" time="0.463" failures="0" errors="0" skipped="0">
    <testcase classname="peft-svd-combination-scaled-twice" name="alpha-twice-rank" time="0.179" />
    <testcase classname="peft-svd-combination-scaled-twice" name="alpha-is-rank" time="0.089" />
    <testcase classname="peft-svd-combination-scaled-twice" name="concatenated" time="0.102" />
    <testcase classname="peft-svd-combination-scaled-twice" name="fixed" time="0.093" />
  </testsuite>
  <testsuite name="peft-zero3-empty-modules" tests="4" time="1.733" failures="0" errors="0" skipped="0">
    <testcase classname="peft-zero3-empty-modules" name="lm-head" time="0.397" />
    <testcase classname="peft-zero3-empty-modules" name="lora-only" time="0.487" />
    <testcase classname="peft-zero3-empty-modules" name="gathered" time="0.445" />
    <testcase classname="peft-zero3-empty-modules" name="fixed" time="0.404" />
  </testsuite>
  <testsuite name="quanto-adapter-load-refused" tests="3" time="2.812" failures="0" errors="0" skipped="0">
    <testcase classname="quanto-adapter-load-refused" name="adapter-alone" time="1.404" />
    <testcase classname="quanto-adapter-load-refused" name="whole-model" time="0.036" />
    <testcase classname="quanto-adapter-load-refused" name="fixed" time="1.372" />
  </testsuite>
  <testsuite name="safetensors-numpy-transposed-scrambled" tests="3" time="0.366" failures="0" errors="0" skipped="0">
    <testcase classname="safetensors-numpy-transposed-scrambled" name="transposed" time="0.317" />
    <testcase classname="safetensors-numpy-transposed-scrambled" name="as-it-is" time="0.024" />
    <testcase classname="safetensors-numpy-transposed-scrambled" name="copied" time="0.025" />
  </testsuite>
  <testsuite name="sat-split-glm130b" tests="3" time="0.993" failures="0" errors="0" skipped="0">
    <testcase classname="sat-split-glm130b" name="glm130b" time="0.383" />
    <testcase classname="sat-split-glm130b" name="generic" time="0.296" />
    <testcase classname="sat-split-glm130b" name="strides" time="0.314" />
  </testsuite>
  <testsuite name="sentence-transformers-gist-positives-masked" tests="4" time="1.140" failures="0" errors="0" skipped="0">
    <testcase classname="sentence-transformers-gist-positives-masked" name="margin" time="0.428" />
    <testcase classname="sentence-transformers-gist-positives-masked" name="no-margin" time="0.307" />
    <testcase classname="sentence-transformers-gist-positives-masked" name="one-rank" time="0.167" />
    <testcase classname="sentence-transformers-gist-positives-masked" name="fixed" time="0.238" />
  </testsuite>
  <testsuite name="swift-zero2-resume" tests="4" time="10.807" failures="0" errors="0" skipped="0">
    <testcase classname="swift-zero2-resume" name="resume" time="3.019" />
    <testcase classname="swift-zero2-resume" name="no-plora" time="2.493" />
    <testcase classname="swift-zero2-resume" name="frozen-base" time="2.621" />
    <testcase classname="swift-zero2-resume" name="fixed" time="2.674" />
  </testsuite>
  <testsuite name="torch-all-reduce-uneven" tests="3" time="1.599" failures="0" errors="0" skipped="0">
    <testcase classname="torch-all-reduce-uneven" name="uneven" time="0.166" />
    <testcase classname="torch-all-reduce-uneven" name="even" time="1.341" />
    <testcase classname="torch-all-reduce-uneven" name="padded" time="0.092" />
  </testsuite>
  <testsuite name="torch-compiled-key-prefix" tests="3" time="1.483" failures="0" errors="0" skipped="0">
    <testcase classname="torch-compiled-key-prefix" name="wrapper" time="1.35" />
    <testcase classname="torch-compiled-key-prefix" name="model" time="0.068" />
    <testcase classname="torch-compiled-key-prefix" name="renamed" time="0.065" />
  </testsuite>
  <testsuite name="torch-dcp-frozen-state-lost" tests="3" time="1.019" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-frozen-state-lost" name="frozen" time="0.432" />
    <testcase classname="torch-dcp-frozen-state-lost" name="plain" time="0.291" />
    <testcase classname="torch-dcp-frozen-state-lost" name="unfrozen-for-load" time="0.296" />
  </testsuite>
  <testsuite name="torch-dcp-gradients-block-load" tests="3" time="1.282" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-gradients-block-load" name="after-warm-up" time="0.403" />
    <testcase classname="torch-dcp-gradients-block-load" name="fresh" time="0.566" />
    <testcase classname="torch-dcp-gradients-block-load" name="gradients-cleared" time="0.313" />
  </testsuite>
  <testsuite name="torch-dcp-state-dict-steps" tests="3" time="0.166" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-state-dict-steps" name="before-first-step" time="0.06" />
    <testcase classname="torch-dcp-state-dict-steps" name="after-first-step" time="0.051" />
    <testcase classname="torch-dcp-state-dict-steps" name="cleared" time="0.055" />
  </testsuite>
  <testsuite name="torch-ddp-static-graph-no-sync" tests="3" time="0.250" failures="0" errors="0" skipped="0">
    <testcase classname="torch-ddp-static-graph-no-sync" name="static" time="0.079" />
    <testcase classname="torch-ddp-static-graph-no-sync" name="dynamic" time="0.091" />
    <testcase classname="torch-ddp-static-graph-no-sync" name="always-synced" time="0.08" />
  </testsuite>
  <testsuite name="torch-ddp-unused-parameter" tests="3" time="0.261" failures="0" errors="0" skipped="0">
    <testcase classname="torch-ddp-unused-parameter" name="unused" time="0.068" />
    <testcase classname="torch-ddp-unused-parameter" name="frozen" time="0.079" />
    <testcase classname="torch-ddp-unused-parameter" name="searched" time="0.114" />
  </testsuite>
  <testsuite name="torch-dtensor-weighted-loss" tests="3" time="0.522" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dtensor-weighted-loss" name="weighted" time="0.185" />
    <testcase classname="torch-dtensor-weighted-loss" name="equal-weights" time="0.171" />
    <testcase classname="torch-dtensor-weighted-loss" name="summed" time="0.166" />
  </testsuite>
  <testsuite name="torch-flattened-gather-uneven" tests="4" time="0.849" failures="0" errors="0" skipped="0">
    <testcase classname="torch-flattened-gather-uneven" name="five-rows" time="0.228" />
    <testcase classname="torch-flattened-gather-uneven" name="eight-rows" time="0.246" />
    <testcase classname="torch-flattened-gather-uneven" name="not-flattened" time="0.164" />
    <testcase classname="torch-flattened-gather-uneven" name="in-two-steps" time="0.211" />
  </testsuite>
  <testsuite name="torch-fsdp-experts-mixed" tests="3" time="0.433" failures="0" errors="0" skipped="0">
    <testcase classname="torch-fsdp-experts-mixed" name="routed-apart" time="0.149" />
    <testcase classname="torch-fsdp-experts-mixed" name="routed-alike" time="0.172" />
    <testcase classname="torch-fsdp-experts-mixed" name="zeros-for-unused" time="0.112" />
  </testsuite>
  <testsuite name="torch-fsdp-frozen-first-forward" tests="2" time="0.255" failures="0" errors="0" skipped="0">
    <testcase classname="torch-fsdp-frozen-first-forward" name="frozen" time="0.111" />
    <testcase classname="torch-fsdp-frozen-first-forward" name="trainable" time="0.144" />
  </testsuite>
  <testsuite name="torch-fsdp-late-layer-dtype" tests="3" time="0.428" failures="0" errors="0" skipped="0">
    <testcase classname="torch-fsdp-late-layer-dtype" name="used-last" time="0.156" />
    <testcase classname="torch-fsdp-late-layer-dtype" name="used-first" time="0.148" />
    <testcase classname="torch-fsdp-late-layer-dtype" name="always-synced" time="0.124" />
  </testsuite>
  <testsuite name="torch-fsdp-mixed-dtypes" tests="3" time="0.212" failures="0" errors="0" skipped="0">
    <testcase classname="torch-fsdp-mixed-dtypes" name="one-unit" time="0.061" />
    <testcase classname="torch-fsdp-mixed-dtypes" name="float32" time="0.062" />
    <testcase classname="torch-fsdp-mixed-dtypes" name="own-unit" time="0.089" />
  </testsuite>
  <testsuite name="torch-hsdp-replicas-unsynced" tests="3" time="0.400" failures="0" errors="0" skipped="0">
    <testcase classname="torch-hsdp-replicas-unsynced" name="two-by-one" time="0.125" />
    <testcase classname="torch-hsdp-replicas-unsynced" name="two-by-two" time="0.202" />
    <testcase classname="torch-hsdp-replicas-unsynced" name="no-shard" time="0.073" />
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
  <testsuite name="torch-loss-parallel-log-softmax" tests="3" time="0.548" failures="0" errors="0" skipped="0">
    <testcase classname="torch-loss-parallel-log-softmax" name="distillation" time="0.204" />
    <testcase classname="torch-loss-parallel-log-softmax" name="cross-entropy" time="0.183" />
    <testcase classname="torch-loss-parallel-log-softmax" name="outside" time="0.161" />
  </testsuite>
  <testsuite name="torch-objects-on-one-gpu" tests="3" time="0.054" failures="0" errors="0" skipped="2">
    <testcase classname="torch-objects-on-one-gpu" name="no-device-set" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torch-objects-on-one-gpu" name="gloo" time="0.054" />
    <testcase classname="torch-objects-on-one-gpu" name="device-set" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
  </testsuite>
  <testsuite name="torch-pipeline-accumulation-rescaled" tests="3" time="0.281" failures="0" errors="0" skipped="0">
    <testcase classname="torch-pipeline-accumulation-rescaled" name="two-steps" time="0.122" />
    <testcase classname="torch-pipeline-accumulation-rescaled" name="one-step" time="0.069" />
    <testcase classname="torch-pipeline-accumulation-rescaled" name="scaled-loss" time="0.09" />
  </testsuite>
  <testsuite name="torch-pipeline-hooks-pile-up" tests="3" time="0.281" failures="0" errors="0" skipped="0">
    <testcase classname="torch-pipeline-hooks-pile-up" name="second-step" time="0.112" />
    <testcase classname="torch-pipeline-hooks-pile-up" name="first-step" time="0.064" />
    <testcase classname="torch-pipeline-hooks-pile-up" name="hook-on-view" time="0.105" />
  </testsuite>
  <testsuite name="torch-pipeline-probe-in-buffers" tests="3" time="0.319" failures="0" errors="0" skipped="0">
    <testcase classname="torch-pipeline-probe-in-buffers" name="probed" time="0.117" />
    <testcase classname="torch-pipeline-probe-in-buffers" name="frozen-statistics" time="0.105" />
    <testcase classname="torch-pipeline-probe-in-buffers" name="shapes-given" time="0.097" />
  </testsuite>
  <testsuite name="torch-pipeline-zero-bubble-ddp" tests="3" time="0.992" failures="0" errors="0" skipped="0">
    <testcase classname="torch-pipeline-zero-bubble-ddp" name="zero-bubble" time="0.333" />
    <testcase classname="torch-pipeline-zero-bubble-ddp" name="interleaved" time="0.272" />
    <testcase classname="torch-pipeline-zero-bubble-ddp" name="fsdp" time="0.387" />
  </testsuite>
  <testsuite name="torch-random-state-mapped" tests="3" time="0.091" failures="0" errors="0" skipped="1">
    <testcase classname="torch-random-state-mapped" name="mapped" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torch-random-state-mapped" name="unmapped" time="0.042" />
    <testcase classname="torch-random-state-mapped" name="moved-back" time="0.049" />
  </testsuite>
  <testsuite name="torch-resume-before-move" tests="2" time="0.044" failures="0" errors="0" skipped="1">
    <testcase classname="torch-resume-before-move" name="load-then-move" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torch-resume-before-move" name="move-then-load" time="0.044" />
  </testsuite>
  <testsuite name="torch-sampler-default-device" tests="3" time="0.119" failures="0" errors="0" skipped="1">
    <testcase classname="torch-sampler-default-device" name="shuffled" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torch-sampler-default-device" name="in-order" time="0.062" />
    <testcase classname="torch-sampler-default-device" name="drawn-on-cpu" time="0.057" />
  </testsuite>
  <testsuite name="torch-weights-only-resume" tests="3" time="0.130" failures="0" errors="0" skipped="0">
    <testcase classname="torch-weights-only-resume" name="object" time="0.041" />
    <testcase classname="torch-weights-only-resume" name="dict" time="0.037" />
    <testcase classname="torch-weights-only-resume" name="allowed" time="0.052" />
  </testsuite>
  <testsuite name="torchao-adam8bit-shard-size" tests="2" time="1.253" failures="0" errors="0" skipped="0">
    <testcase classname="torchao-adam8bit-shard-size" name="small-shards" time="0.889" />
    <testcase classname="torchao-adam8bit-shard-size" name="large-shards" time="0.364" />
  </testsuite>
  <testsuite name="torchao-excluded-layer-quantised" tests="3" time="0.148" failures="0" errors="0" skipped="0">
    <testcase classname="torchao-excluded-layer-quantised" name="by-pattern" time="0.056" />
    <testcase classname="torchao-excluded-layer-quantised" name="by-name" time="0.052" />
    <testcase classname="torchao-excluded-layer-quantised" name="fixed" time="0.04" />
  </testsuite>
  <testsuite name="torchao-float8-zero-row" tests="3" time="0.118" failures="0" errors="0" skipped="0">
    <testcase classname="torchao-float8-zero-row" name="padded" time="0.047" />
    <testcase classname="torchao-float8-zero-row" name="unpadded" time="0.036" />
    <testcase classname="torchao-float8-zero-row" name="one-scale" time="0.035" />
  </testsuite>
  <testsuite name="torchao-int8-scale-floor" tests="4" time="0.187" failures="0" errors="0" skipped="0">
    <testcase classname="torchao-int8-scale-floor" name="small-weights" time="0.058" />
    <testcase classname="torchao-int8-scale-floor" name="large-weights" time="0.045" />
    <testcase classname="torchao-int8-scale-floor" name="version-1" time="0.04" />
    <testcase classname="torchao-int8-scale-floor" name="fixed" time="0.044" />
  </testsuite>
  <testsuite name="torchao-qat-group-size" tests="4" time="0.292" failures="0" errors="0" skipped="0">
    <testcase classname="torchao-qat-group-size" name="groups-of-32" time="0.084" />
    <testcase classname="torchao-qat-group-size" name="groups-of-128" time="0.045" />
    <testcase classname="torchao-qat-group-size" name="own-quantiser" time="0.05" />
    <testcase classname="torchao-qat-group-size" name="fixed" time="0.113" />
  </testsuite>
  <testsuite name="torchdata-resume-empty-epoch" tests="3" time="0.617" failures="0" errors="0" skipped="0">
    <testcase classname="torchdata-resume-empty-epoch" name="between-epochs" time="0.531" />
    <testcase classname="torchdata-resume-empty-epoch" name="inside-an-epoch" time="0.041" />
    <testcase classname="torchdata-resume-empty-epoch" name="fixed" time="0.045" />
  </testsuite>
  <testsuite name="torchmetrics-compute-on-cpu" tests="3" time="0.511" failures="0" errors="0" skipped="1">
    <testcase classname="torchmetrics-compute-on-cpu" name="on-cpu" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="torchmetrics-compute-on-cpu" name="on-device" time="0.326" />
    <testcase classname="torchmetrics-compute-on-cpu" name="gloo-group" time="0.185" />
  </testsuite>
  <testsuite name="torchmetrics-uneven-updates-hang" tests="2" time="11.133" failures="0" errors="0" skipped="0">
    <testcase classname="torchmetrics-uneven-updates-hang" name="uneven" time="11.075" />
    <testcase classname="torchmetrics-uneven-updates-hang" name="even" time="0.058" />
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
  <testsuite name="torchtitan-router-gradient" tests="2" time="4.990" failures="0" errors="0" skipped="0">
    <testcase classname="torchtitan-router-gradient" name="scores-after" time="4.461" />
    <testcase classname="torchtitan-router-gradient" name="scores-before" time="0.529" />
  </testsuite>
  <testsuite name="transformers-balancing-loss-times-ranks" tests="3" time="1.241" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-balancing-loss-times-ranks" name="two-ranks" time="0.593" />
    <testcase classname="transformers-balancing-loss-times-ranks" name="one-rank" time="0.22" />
    <testcase classname="transformers-balancing-loss-times-ranks" name="halved" time="0.428" />
  </testsuite>
  <testsuite name="transformers-best-model-deadlock" tests="3" time="25.685" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-best-model-deadlock" name="slow-writer" time="21.09" />
    <testcase classname="transformers-best-model-deadlock" name="slow-reader" time="2.238" />
    <testcase classname="transformers-best-model-deadlock" name="fixed" time="2.357" />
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
  <testsuite name="transformers-first-label-counted" tests="3" time="0.566" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-first-label-counted" name="padded" time="0.17" />
    <testcase classname="transformers-first-label-counted" name="flattened" time="0.144" />
    <testcase classname="transformers-first-label-counted" name="fixed" time="0.252" />
  </testsuite>
  <testsuite name="transformers-grad-accumulation" tests="3" time="3.429" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-grad-accumulation" name="unequal-rows" time="1.846" />
    <testcase classname="transformers-grad-accumulation" name="equal-rows" time="0.153" />
    <testcase classname="transformers-grad-accumulation" name="fixed" time="1.43" />
  </testsuite>
  <testsuite name="transformers-nemotron-embedding-renamed" tests="3" time="0.210" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-nemotron-embedding-renamed" name="published-names" time="0.092" />
    <testcase classname="transformers-nemotron-embedding-renamed" name="own-names" time="0.066" />
    <testcase classname="transformers-nemotron-embedding-renamed" name="fixed" time="0.052" />
  </testsuite>
  <testsuite name="transformers-packed-mask-ignored" tests="3" time="0.376" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-packed-mask-ignored" name="mask-of-ones" time="0.16" />
    <testcase classname="transformers-packed-mask-ignored" name="cache" time="0.114" />
    <testcase classname="transformers-packed-mask-ignored" name="position-ids-alone" time="0.102" />
  </testsuite>
  <testsuite name="transformers-resume-data-order" tests="4" time="1.802" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-resume-data-order" name="second-epoch" time="0.603" />
    <testcase classname="transformers-resume-data-order" name="first-epoch" time="0.539" />
    <testcase classname="transformers-resume-data-order" name="fixed" time="0.362" />
    <testcase classname="transformers-resume-data-order" name="newer-accelerate" time="0.298" />
  </testsuite>
  <testsuite name="transformers-resume-experts-unconverted" tests="3" time="1.347" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-resume-experts-unconverted" name="experts" time="0.509" />
    <testcase classname="transformers-resume-experts-unconverted" name="dense" time="0.341" />
    <testcase classname="transformers-resume-experts-unconverted" name="loaded-first" time="0.497" />
  </testsuite>
  <testsuite name="transformers-resume-fewer-gpus" tests="3" time="4.427" failures="0" errors="0" skipped="1">
    <testcase classname="transformers-resume-fewer-gpus" name="smaller-nodes" time="0.0">
      <skipped message="skipped: it is not declared for cpu. Without a GPU, choose the device emulated">skipped: it is not declared for cpu. Without a GPU, choose the device emulated</skipped>
    </testcase>
    <testcase classname="transformers-resume-fewer-gpus" name="same-node" time="2.985" />
    <testcase classname="transformers-resume-fewer-gpus" name="fixed" time="1.442" />
  </testsuite>
  <testsuite name="transformers-router-gradient-partial" tests="3" time="0.957" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-router-gradient-partial" name="expert-parallel" time="0.248" />
    <testcase classname="transformers-router-gradient-partial" name="tensor-parallel" time="0.345" />
    <testcase classname="transformers-router-gradient-partial" name="fixed" time="0.364" />
  </testsuite>
  <testsuite name="transformers-unrouted-slots-gradient" tests="3" time="0.929" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-unrouted-slots-gradient" name="batched" time="0.296" />
    <testcase classname="transformers-unrouted-slots-gradient" name="grouped" time="0.336" />
    <testcase classname="transformers-unrouted-slots-gradient" name="fixed" time="0.297" />
  </testsuite>
  <testsuite name="trl-dapo-generation-window" tests="3" time="1.072" failures="0" errors="0" skipped="0">
    <testcase classname="trl-dapo-generation-window" name="two-generations" time="0.272" />
    <testcase classname="trl-dapo-generation-window" name="one-generation" time="0.263" />
    <testcase classname="trl-dapo-generation-window" name="fixed" time="0.537" />
  </testsuite>
  <testsuite name="trl-liger-dpo-unsynced" tests="4" time="2.329" failures="0" errors="0" skipped="0">
    <testcase classname="trl-liger-dpo-unsynced" name="fused" time="0.816" />
    <testcase classname="trl-liger-dpo-unsynced" name="fused-same-pair" time="0.598" />
    <testcase classname="trl-liger-dpo-unsynced" name="plain" time="0.468" />
    <testcase classname="trl-liger-dpo-unsynced" name="fixed" time="0.447" />
  </testsuite>
  <testsuite name="trl-masked-tokens-counted" tests="3" time="0.866" failures="0" errors="0" skipped="0">
    <testcase classname="trl-masked-tokens-counted" name="truncated" time="0.299" />
    <testcase classname="trl-masked-tokens-counted" name="all-ended" time="0.277" />
    <testcase classname="trl-masked-tokens-counted" name="fixed" time="0.29" />
  </testsuite>
  <testsuite name="trl-metrics-mean-of-ranks" tests="3" time="1.867" failures="0" errors="0" skipped="0">
    <testcase classname="trl-metrics-mean-of-ranks" name="uneven" time="0.596" />
    <testcase classname="trl-metrics-mean-of-ranks" name="even" time="0.82" />
    <testcase classname="trl-metrics-mean-of-ranks" name="fixed" time="0.451" />
  </testsuite>
  <testsuite name="trl-orpo-accumulation-summed" tests="4" time="1.218" failures="0" errors="0" skipped="0">
    <testcase classname="trl-orpo-accumulation-summed" name="accumulated" time="0.474" />
    <testcase classname="trl-orpo-accumulation-summed" name="one-batch" time="0.206" />
    <testcase classname="trl-orpo-accumulation-summed" name="flag-cleared" time="0.279" />
    <testcase classname="trl-orpo-accumulation-summed" name="fixed" time="0.259" />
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
  <testsuite name="trl-packing-splits-conversations" tests="3" time="0.260" failures="0" errors="0" skipped="0">
    <testcase classname="trl-packing-splits-conversations" name="too-long" time="0.078" />
    <testcase classname="trl-packing-splits-conversations" name="fitting" time="0.046" />
    <testcase classname="trl-packing-splits-conversations" name="fixed" time="0.136" />
  </testsuite>
  <testsuite name="trl-weight-sync-drift" tests="3" time="1.024" failures="0" errors="0" skipped="0">
    <testcase classname="trl-weight-sync-drift" name="bfloat16" time="0.361" />
    <testcase classname="trl-weight-sync-drift" name="float32" time="0.313" />
    <testcase classname="trl-weight-sync-drift" name="fixed" time="0.35" />
  </testsuite>
  <testsuite name="trl-wrapped-packing-repeats" tests="4" time="0.398" failures="0" errors="0" skipped="0">
    <testcase classname="trl-wrapped-packing-repeats" name="three-batches" time="0.122" />
    <testcase classname="trl-wrapped-packing-repeats" name="one-batch" time="0.086" />
    <testcase classname="trl-wrapped-packing-repeats" name="unbatched" time="0.071" />
    <testcase classname="trl-wrapped-packing-repeats" name="fixed" time="0.119" />
  </testsuite>
  <testsuite name="verl-critic-loss-per-microbatch" tests="3" time="3.347" failures="0" errors="0" skipped="0">
    <testcase classname="verl-critic-loss-per-microbatch" name="two-microbatches" time="1.153" />
    <testcase classname="verl-critic-loss-per-microbatch" name="one-microbatch" time="0.906" />
    <testcase classname="verl-critic-loss-per-microbatch" name="fixed" time="1.288" />
  </testsuite>
  <testsuite name="verl-merged-lora-not-sent" tests="3" time="4.916" failures="0" errors="0" skipped="0">
    <testcase classname="verl-merged-lora-not-sent" name="trained" time="2.241" />
    <testcase classname="verl-merged-lora-not-sent" name="untrained" time="1.664" />
    <testcase classname="verl-merged-lora-not-sent" name="fixed" time="1.011" />
  </testsuite>
  <testsuite name="verl-return-stops-at-tool-output" tests="3" time="0.193" failures="0" errors="0" skipped="0">
    <testcase classname="verl-return-stops-at-tool-output" name="tool-output" time="0.088" />
    <testcase classname="verl-return-stops-at-tool-output" name="padding" time="0.049" />
    <testcase classname="verl-return-stops-at-tool-output" name="fixed" time="0.056" />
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
