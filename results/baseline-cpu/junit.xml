<?xml version="1.0" encoding="utf-8"?>
<testsuites name="shardcase" tests="89" time="57.260" failures="0" errors="0" skipped="0">
  <testsuite name="accelerate-skip-batches-epoch" tests="4" time="0.561" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-skip-batches-epoch" name="second-epoch" time="0.464" />
    <testcase classname="accelerate-skip-batches-epoch" name="first-epoch" time="0.027" />
    <testcase classname="accelerate-skip-batches-epoch" name="set-again" time="0.032" />
    <testcase classname="accelerate-skip-batches-epoch" name="fixed" time="0.038" />
  </testsuite>
  <testsuite name="accelerate-tied-weights-load" tests="4" time="2.319" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-tied-weights-load" name="tied" time="1.339" />
    <testcase classname="accelerate-tied-weights-load" name="untied" time="0.048" />
    <testcase classname="accelerate-tied-weights-load" name="pickled" time="0.044" />
    <testcase classname="accelerate-tied-weights-load" name="fixed" time="0.888" />
  </testsuite>
  <testsuite name="colossalai-chatglm-multi-query" tests="3" time="0.645" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-multi-query" name="multi-query" time="0.251" />
    <testcase classname="colossalai-chatglm-multi-query" name="multi-head" time="0.189" />
    <testcase classname="colossalai-chatglm-multi-query" name="regrouped" time="0.205" />
  </testsuite>
  <testsuite name="colossalai-chatglm-policy" tests="4" time="1.030" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-policy" name="rpc-worker" time="0.298" />
    <testcase classname="colossalai-chatglm-policy" name="engine" time="0.277" />
    <testcase classname="colossalai-chatglm-policy" name="llama" time="0.233" />
    <testcase classname="colossalai-chatglm-policy" name="shardformer" time="0.222" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-adam-lost" tests="3" time="0.411" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage0" time="0.151" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage1" time="0.138" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="fixed" time="0.122" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-load" tests="4" time="0.380" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-load" name="weights-only" time="0.114" />
    <testcase classname="deepspeed-bf16-stage0-load" name="with-optimizer" time="0.091" />
    <testcase classname="deepspeed-bf16-stage0-load" name="stage1" time="0.086" />
    <testcase classname="deepspeed-bf16-stage0-load" name="fixed" time="0.089" />
  </testsuite>
  <testsuite name="deepspeed-reordered-parameters" tests="3" time="5.963" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-reordered-parameters" name="reordered" time="5.089" />
    <testcase classname="deepspeed-reordered-parameters" name="same-order" time="0.445" />
    <testcase classname="deepspeed-reordered-parameters" name="universal" time="0.429" />
  </testsuite>
  <testsuite name="deepspeed-universal-frozen-skipped" tests="3" time="0.985" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-frozen-skipped" name="universal" time="0.429" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="direct" time="0.251" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="module-loaded" time="0.305" />
  </testsuite>
  <testsuite name="deepspeed-universal-multi-node" tests="3" time="0.931" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-multi-node" name="two-nodes" time="0.308" />
    <testcase classname="deepspeed-universal-multi-node" name="one-node" time="0.308" />
    <testcase classname="deepspeed-universal-multi-node" name="fixed" time="0.315" />
  </testsuite>
  <testsuite name="deepspeed-universal-zero3-groups" tests="5" time="1.184" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-zero3-groups" name="two-groups" time="0.2" />
    <testcase classname="deepspeed-universal-zero3-groups" name="sub-groups" time="0.201" />
    <testcase classname="deepspeed-universal-zero3-groups" name="one-group" time="0.254" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed" time="0.278" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed-sub-groups" time="0.251" />
  </testsuite>
  <testsuite name="deepspeed-warmup-group-lr" tests="3" time="0.124" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-warmup-group-lr" name="from-optimizer" time="0.051" />
    <testcase classname="deepspeed-warmup-group-lr" name="listed" time="0.034" />
    <testcase classname="deepspeed-warmup-group-lr" name="fixed" time="0.039" />
  </testsuite>
  <testsuite name="deepspeed-zero-to-fp32-garbage" tests="4" time="0.518" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="to-file" time="0.159" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="in-memory" time="0.11" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="one-shard" time="0.117" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="fixed" time="0.132" />
  </testsuite>
  <testsuite name="glm130b-int4-mp2" tests="8" time="6.047" failures="0" errors="0" skipped="0">
    <testcase classname="glm130b-int4-mp2" name="tiny" time="0.425" />
    <testcase classname="glm130b-int4-mp2" name="wrong-degree" time="0.572" />
    <testcase classname="glm130b-int4-mp2" name="wrong-format" time="0.286" />
    <testcase classname="glm130b-int4-mp2" name="full-size" time="1.791" />
    <testcase classname="glm130b-int4-mp2" name="full-size-mp4" time="1.239" />
    <testcase classname="glm130b-int4-mp2" name="reported-release" time="0.39" />
    <testcase classname="glm130b-int4-mp2" name="matching" time="0.375" />
    <testcase classname="glm130b-int4-mp2" name="converted" time="0.969" />
  </testsuite>
  <testsuite name="lightning-unsized-val-resume" tests="4" time="0.595" failures="0" errors="0" skipped="0">
    <testcase classname="lightning-unsized-val-resume" name="unsized" time="0.199" />
    <testcase classname="lightning-unsized-val-resume" name="sized" time="0.126" />
    <testcase classname="lightning-unsized-val-resume" name="other-step" time="0.18" />
    <testcase classname="lightning-unsized-val-resume" name="fixed" time="0.09" />
  </testsuite>
  <testsuite name="peft-fsdp-wrap-policy" tests="4" time="0.226" failures="0" errors="0" skipped="0">
    <testcase classname="peft-fsdp-wrap-policy" name="undeclared" time="0.097" />
    <testcase classname="peft-fsdp-wrap-policy" name="declared" time="0.031" />
    <testcase classname="peft-fsdp-wrap-policy" name="variable" time="0.028" />
    <testcase classname="peft-fsdp-wrap-policy" name="fixed" time="0.07" />
  </testsuite>
  <testsuite name="peft-padded-embedding-shrunk" tests="4" time="1.278" failures="0" errors="0" skipped="0">
    <testcase classname="peft-padded-embedding-shrunk" name="padded" time="0.463" />
    <testcase classname="peft-padded-embedding-shrunk" name="unpadded" time="0.099" />
    <testcase classname="peft-padded-embedding-shrunk" name="own-base" time="0.1" />
    <testcase classname="peft-padded-embedding-shrunk" name="fixed" time="0.616" />
  </testsuite>
  <testsuite name="peft-zero3-empty-modules" tests="4" time="1.011" failures="0" errors="0" skipped="0">
    <testcase classname="peft-zero3-empty-modules" name="lm-head" time="0.268" />
    <testcase classname="peft-zero3-empty-modules" name="lora-only" time="0.264" />
    <testcase classname="peft-zero3-empty-modules" name="gathered" time="0.22" />
    <testcase classname="peft-zero3-empty-modules" name="fixed" time="0.259" />
  </testsuite>
  <testsuite name="sat-split-glm130b" tests="3" time="0.604" failures="0" errors="0" skipped="0">
    <testcase classname="sat-split-glm130b" name="glm130b" time="0.203" />
    <testcase classname="sat-split-glm130b" name="generic" time="0.204" />
    <testcase classname="sat-split-glm130b" name="strides" time="0.197" />
  </testsuite>
  <testsuite name="swift-zero2-resume" tests="3" time="4.849" failures="0" errors="0" skipped="0">
    <testcase classname="swift-zero2-resume" name="resume" time="1.84" />
    <testcase classname="swift-zero2-resume" name="no-plora" time="1.43" />
    <testcase classname="swift-zero2-resume" name="frozen-base" time="1.579" />
  </testsuite>
  <testsuite name="torch-dcp-frozen-state-lost" tests="3" time="0.261" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-frozen-state-lost" name="frozen" time="0.109" />
    <testcase classname="torch-dcp-frozen-state-lost" name="plain" time="0.071" />
    <testcase classname="torch-dcp-frozen-state-lost" name="unfrozen-for-load" time="0.081" />
  </testsuite>
  <testsuite name="torch-dcp-state-dict-steps" tests="3" time="0.112" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-state-dict-steps" name="before-first-step" time="0.061" />
    <testcase classname="torch-dcp-state-dict-steps" name="after-first-step" time="0.025" />
    <testcase classname="torch-dcp-state-dict-steps" name="cleared" time="0.026" />
  </testsuite>
  <testsuite name="transformers-best-model-deadlock" tests="3" time="24.336" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-best-model-deadlock" name="slow-writer" time="20.076" />
    <testcase classname="transformers-best-model-deadlock" name="slow-reader" time="2.124" />
    <testcase classname="transformers-best-model-deadlock" name="fixed" time="2.136" />
  </testsuite>
  <testsuite name="transformers-grad-accumulation" tests="3" time="2.096" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-grad-accumulation" name="unequal-rows" time="0.911" />
    <testcase classname="transformers-grad-accumulation" name="equal-rows" time="0.085" />
    <testcase classname="transformers-grad-accumulation" name="fixed" time="1.1" />
  </testsuite>
  <testsuite name="transformers-resume-data-order" tests="4" time="0.794" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-resume-data-order" name="second-epoch" time="0.178" />
    <testcase classname="transformers-resume-data-order" name="first-epoch" time="0.298" />
    <testcase classname="transformers-resume-data-order" name="fixed" time="0.156" />
    <testcase classname="transformers-resume-data-order" name="newer-accelerate" time="0.162" />
  </testsuite>
</testsuites>
