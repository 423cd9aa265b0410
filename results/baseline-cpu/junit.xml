<?xml version="1.0" encoding="utf-8"?>
<testsuites name="shardcase" tests="90" time="122.864" failures="0" errors="0" skipped="0">
  <testsuite name="accelerate-skip-batches-epoch" tests="4" time="2.126" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-skip-batches-epoch" name="second-epoch" time="1.811" />
    <testcase classname="accelerate-skip-batches-epoch" name="first-epoch" time="0.077" />
    <testcase classname="accelerate-skip-batches-epoch" name="set-again" time="0.062" />
    <testcase classname="accelerate-skip-batches-epoch" name="fixed" time="0.176" />
  </testsuite>
  <testsuite name="accelerate-tied-weights-load" tests="4" time="5.334" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-tied-weights-load" name="tied" time="2.82" />
    <testcase classname="accelerate-tied-weights-load" name="untied" time="0.073" />
    <testcase classname="accelerate-tied-weights-load" name="pickled" time="0.068" />
    <testcase classname="accelerate-tied-weights-load" name="fixed" time="2.373" />
  </testsuite>
  <testsuite name="colossalai-chatglm-multi-query" tests="3" time="1.835" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-multi-query" name="multi-query" time="0.656" />
    <testcase classname="colossalai-chatglm-multi-query" name="multi-head" time="0.435" />
    <testcase classname="colossalai-chatglm-multi-query" name="regrouped" time="0.744" />
  </testsuite>
  <testsuite name="colossalai-chatglm-policy" tests="4" time="3.128" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-policy" name="rpc-worker" time="1.37" />
    <testcase classname="colossalai-chatglm-policy" name="engine" time="0.537" />
    <testcase classname="colossalai-chatglm-policy" name="llama" time="0.62" />
    <testcase classname="colossalai-chatglm-policy" name="shardformer" time="0.601" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-adam-lost" tests="3" time="0.789" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage0" time="0.238" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage1" time="0.229" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="fixed" time="0.322" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-load" tests="4" time="1.119" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-load" name="weights-only" time="0.333" />
    <testcase classname="deepspeed-bf16-stage0-load" name="with-optimizer" time="0.216" />
    <testcase classname="deepspeed-bf16-stage0-load" name="stage1" time="0.233" />
    <testcase classname="deepspeed-bf16-stage0-load" name="fixed" time="0.337" />
  </testsuite>
  <testsuite name="deepspeed-reordered-parameters" tests="3" time="14.710" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-reordered-parameters" name="reordered" time="12.215" />
    <testcase classname="deepspeed-reordered-parameters" name="same-order" time="1.348" />
    <testcase classname="deepspeed-reordered-parameters" name="universal" time="1.147" />
  </testsuite>
  <testsuite name="deepspeed-universal-frozen-skipped" tests="3" time="2.473" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-frozen-skipped" name="universal" time="0.896" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="direct" time="0.82" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="module-loaded" time="0.757" />
  </testsuite>
  <testsuite name="deepspeed-universal-multi-node" tests="3" time="3.913" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-multi-node" name="two-nodes" time="1.367" />
    <testcase classname="deepspeed-universal-multi-node" name="one-node" time="0.872" />
    <testcase classname="deepspeed-universal-multi-node" name="fixed" time="1.674" />
  </testsuite>
  <testsuite name="deepspeed-universal-zero3-groups" tests="5" time="4.047" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-zero3-groups" name="two-groups" time="0.47" />
    <testcase classname="deepspeed-universal-zero3-groups" name="sub-groups" time="0.545" />
    <testcase classname="deepspeed-universal-zero3-groups" name="one-group" time="0.814" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed" time="1.122" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed-sub-groups" time="1.096" />
  </testsuite>
  <testsuite name="deepspeed-warmup-group-lr" tests="3" time="0.238" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-warmup-group-lr" name="from-optimizer" time="0.093" />
    <testcase classname="deepspeed-warmup-group-lr" name="listed" time="0.073" />
    <testcase classname="deepspeed-warmup-group-lr" name="fixed" time="0.072" />
  </testsuite>
  <testsuite name="deepspeed-zero-to-fp32-garbage" tests="4" time="1.138" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="to-file" time="0.303" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="in-memory" time="0.267" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="one-shard" time="0.285" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="fixed" time="0.283" />
  </testsuite>
  <testsuite name="glm130b-int4-mp2" tests="8" time="17.593" failures="0" errors="0" skipped="0">
    <testcase classname="glm130b-int4-mp2" name="tiny" time="1.421" />
    <testcase classname="glm130b-int4-mp2" name="wrong-degree" time="1.634" />
    <testcase classname="glm130b-int4-mp2" name="wrong-format" time="0.643" />
    <testcase classname="glm130b-int4-mp2" name="full-size" time="5.57" />
    <testcase classname="glm130b-int4-mp2" name="full-size-mp4" time="4.291" />
    <testcase classname="glm130b-int4-mp2" name="reported-release" time="1.068" />
    <testcase classname="glm130b-int4-mp2" name="matching" time="0.774" />
    <testcase classname="glm130b-int4-mp2" name="converted" time="2.192" />
  </testsuite>
  <testsuite name="lightning-unsized-val-resume" tests="4" time="1.356" failures="0" errors="0" skipped="0">
    <testcase classname="lightning-unsized-val-resume" name="unsized" time="0.368" />
    <testcase classname="lightning-unsized-val-resume" name="sized" time="0.371" />
    <testcase classname="lightning-unsized-val-resume" name="other-step" time="0.325" />
    <testcase classname="lightning-unsized-val-resume" name="fixed" time="0.292" />
  </testsuite>
  <testsuite name="peft-fsdp-wrap-policy" tests="4" time="0.525" failures="0" errors="0" skipped="0">
    <testcase classname="peft-fsdp-wrap-policy" name="undeclared" time="0.206" />
    <testcase classname="peft-fsdp-wrap-policy" name="declared" time="0.076" />
    <testcase classname="peft-fsdp-wrap-policy" name="variable" time="0.072" />
    <testcase classname="peft-fsdp-wrap-policy" name="fixed" time="0.171" />
  </testsuite>
  <testsuite name="peft-padded-embedding-shrunk" tests="4" time="3.492" failures="0" errors="0" skipped="0">
    <testcase classname="peft-padded-embedding-shrunk" name="padded" time="1.623" />
    <testcase classname="peft-padded-embedding-shrunk" name="unpadded" time="0.254" />
    <testcase classname="peft-padded-embedding-shrunk" name="own-base" time="0.271" />
    <testcase classname="peft-padded-embedding-shrunk" name="fixed" time="1.344" />
  </testsuite>
  <testsuite name="peft-zero3-empty-modules" tests="4" time="2.632" failures="0" errors="0" skipped="0">
    <testcase classname="peft-zero3-empty-modules" name="lm-head" time="0.563" />
    <testcase classname="peft-zero3-empty-modules" name="lora-only" time="0.624" />
    <testcase classname="peft-zero3-empty-modules" name="gathered" time="0.544" />
    <testcase classname="peft-zero3-empty-modules" name="fixed" time="0.901" />
  </testsuite>
  <testsuite name="sat-split-glm130b" tests="3" time="1.285" failures="0" errors="0" skipped="0">
    <testcase classname="sat-split-glm130b" name="glm130b" time="0.46" />
    <testcase classname="sat-split-glm130b" name="generic" time="0.369" />
    <testcase classname="sat-split-glm130b" name="strides" time="0.456" />
  </testsuite>
  <testsuite name="swift-zero2-resume" tests="4" time="19.740" failures="0" errors="0" skipped="0">
    <testcase classname="swift-zero2-resume" name="resume" time="5.109" />
    <testcase classname="swift-zero2-resume" name="no-plora" time="5.248" />
    <testcase classname="swift-zero2-resume" name="frozen-base" time="4.802" />
    <testcase classname="swift-zero2-resume" name="fixed" time="4.581" />
  </testsuite>
  <testsuite name="torch-dcp-frozen-state-lost" tests="3" time="0.691" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-frozen-state-lost" name="frozen" time="0.261" />
    <testcase classname="torch-dcp-frozen-state-lost" name="plain" time="0.197" />
    <testcase classname="torch-dcp-frozen-state-lost" name="unfrozen-for-load" time="0.233" />
  </testsuite>
  <testsuite name="torch-dcp-state-dict-steps" tests="3" time="0.346" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-state-dict-steps" name="before-first-step" time="0.181" />
    <testcase classname="torch-dcp-state-dict-steps" name="after-first-step" time="0.094" />
    <testcase classname="torch-dcp-state-dict-steps" name="cleared" time="0.071" />
  </testsuite>
  <testsuite name="transformers-best-model-deadlock" tests="3" time="25.254" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-best-model-deadlock" name="slow-writer" time="20.136" />
    <testcase classname="transformers-best-model-deadlock" name="slow-reader" time="2.666" />
    <testcase classname="transformers-best-model-deadlock" name="fixed" time="2.452" />
  </testsuite>
  <testsuite name="transformers-grad-accumulation" tests="3" time="5.618" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-grad-accumulation" name="unequal-rows" time="2.543" />
    <testcase classname="transformers-grad-accumulation" name="equal-rows" time="0.21" />
    <testcase classname="transformers-grad-accumulation" name="fixed" time="2.865" />
  </testsuite>
  <testsuite name="transformers-resume-data-order" tests="4" time="3.482" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-resume-data-order" name="second-epoch" time="0.735" />
    <testcase classname="transformers-resume-data-order" name="first-epoch" time="0.992" />
    <testcase classname="transformers-resume-data-order" name="fixed" time="0.745" />
    <testcase classname="transformers-resume-data-order" name="newer-accelerate" time="1.01" />
  </testsuite>
</testsuites>
