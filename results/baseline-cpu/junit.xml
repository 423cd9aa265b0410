<?xml version="1.0" encoding="utf-8"?>
<testsuites name="shardcase" tests="89" time="58.018" failures="0" errors="0" skipped="0">
  <testsuite name="accelerate-skip-batches-epoch" tests="4" time="0.499" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-skip-batches-epoch" name="second-epoch" time="0.415" />
    <testcase classname="accelerate-skip-batches-epoch" name="first-epoch" time="0.024" />
    <testcase classname="accelerate-skip-batches-epoch" name="set-again" time="0.023" />
    <testcase classname="accelerate-skip-batches-epoch" name="fixed" time="0.037" />
  </testsuite>
  <testsuite name="accelerate-tied-weights-load" tests="4" time="2.267" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-tied-weights-load" name="tied" time="1.175" />
    <testcase classname="accelerate-tied-weights-load" name="untied" time="0.039" />
    <testcase classname="accelerate-tied-weights-load" name="pickled" time="0.043" />
    <testcase classname="accelerate-tied-weights-load" name="fixed" time="1.01" />
  </testsuite>
  <testsuite name="colossalai-chatglm-multi-query" tests="3" time="0.790" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-multi-query" name="multi-query" time="0.241" />
    <testcase classname="colossalai-chatglm-multi-query" name="multi-head" time="0.188" />
    <testcase classname="colossalai-chatglm-multi-query" name="regrouped" time="0.361" />
  </testsuite>
  <testsuite name="colossalai-chatglm-policy" tests="4" time="0.922" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-policy" name="rpc-worker" time="0.295" />
    <testcase classname="colossalai-chatglm-policy" name="engine" time="0.208" />
    <testcase classname="colossalai-chatglm-policy" name="llama" time="0.254" />
    <testcase classname="colossalai-chatglm-policy" name="shardformer" time="0.165" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-adam-lost" tests="3" time="0.460" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage0" time="0.144" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage1" time="0.137" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="fixed" time="0.179" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-load" tests="4" time="0.500" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-load" name="weights-only" time="0.125" />
    <testcase classname="deepspeed-bf16-stage0-load" name="with-optimizer" time="0.124" />
    <testcase classname="deepspeed-bf16-stage0-load" name="stage1" time="0.127" />
    <testcase classname="deepspeed-bf16-stage0-load" name="fixed" time="0.124" />
  </testsuite>
  <testsuite name="deepspeed-reordered-parameters" tests="3" time="4.777" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-reordered-parameters" name="reordered" time="3.748" />
    <testcase classname="deepspeed-reordered-parameters" name="same-order" time="0.477" />
    <testcase classname="deepspeed-reordered-parameters" name="universal" time="0.552" />
  </testsuite>
  <testsuite name="deepspeed-universal-frozen-skipped" tests="3" time="1.145" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-frozen-skipped" name="universal" time="0.446" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="direct" time="0.343" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="module-loaded" time="0.356" />
  </testsuite>
  <testsuite name="deepspeed-universal-multi-node" tests="3" time="1.347" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-multi-node" name="two-nodes" time="0.486" />
    <testcase classname="deepspeed-universal-multi-node" name="one-node" time="0.401" />
    <testcase classname="deepspeed-universal-multi-node" name="fixed" time="0.46" />
  </testsuite>
  <testsuite name="deepspeed-universal-zero3-groups" tests="5" time="1.531" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-zero3-groups" name="two-groups" time="0.25" />
    <testcase classname="deepspeed-universal-zero3-groups" name="sub-groups" time="0.249" />
    <testcase classname="deepspeed-universal-zero3-groups" name="one-group" time="0.362" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed" time="0.346" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed-sub-groups" time="0.324" />
  </testsuite>
  <testsuite name="deepspeed-warmup-group-lr" tests="3" time="0.126" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-warmup-group-lr" name="from-optimizer" time="0.046" />
    <testcase classname="deepspeed-warmup-group-lr" name="listed" time="0.04" />
    <testcase classname="deepspeed-warmup-group-lr" name="fixed" time="0.04" />
  </testsuite>
  <testsuite name="deepspeed-zero-to-fp32-garbage" tests="4" time="0.610" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="to-file" time="0.168" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="in-memory" time="0.144" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="one-shard" time="0.129" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="fixed" time="0.169" />
  </testsuite>
  <testsuite name="glm130b-int4-mp2" tests="8" time="5.821" failures="0" errors="0" skipped="0">
    <testcase classname="glm130b-int4-mp2" name="tiny" time="0.579" />
    <testcase classname="glm130b-int4-mp2" name="wrong-degree" time="0.513" />
    <testcase classname="glm130b-int4-mp2" name="wrong-format" time="0.271" />
    <testcase classname="glm130b-int4-mp2" name="full-size" time="1.712" />
    <testcase classname="glm130b-int4-mp2" name="full-size-mp4" time="0.927" />
    <testcase classname="glm130b-int4-mp2" name="reported-release" time="0.518" />
    <testcase classname="glm130b-int4-mp2" name="matching" time="0.316" />
    <testcase classname="glm130b-int4-mp2" name="converted" time="0.985" />
  </testsuite>
  <testsuite name="lightning-unsized-val-resume" tests="4" time="0.454" failures="0" errors="0" skipped="0">
    <testcase classname="lightning-unsized-val-resume" name="unsized" time="0.13" />
    <testcase classname="lightning-unsized-val-resume" name="sized" time="0.082" />
    <testcase classname="lightning-unsized-val-resume" name="other-step" time="0.139" />
    <testcase classname="lightning-unsized-val-resume" name="fixed" time="0.103" />
  </testsuite>
  <testsuite name="peft-fsdp-wrap-policy" tests="4" time="0.192" failures="0" errors="0" skipped="0">
    <testcase classname="peft-fsdp-wrap-policy" name="undeclared" time="0.074" />
    <testcase classname="peft-fsdp-wrap-policy" name="declared" time="0.021" />
    <testcase classname="peft-fsdp-wrap-policy" name="variable" time="0.021" />
    <testcase classname="peft-fsdp-wrap-policy" name="fixed" time="0.076" />
  </testsuite>
  <testsuite name="peft-padded-embedding-shrunk" tests="4" time="1.286" failures="0" errors="0" skipped="0">
    <testcase classname="peft-padded-embedding-shrunk" name="padded" time="0.483" />
    <testcase classname="peft-padded-embedding-shrunk" name="unpadded" time="0.115" />
    <testcase classname="peft-padded-embedding-shrunk" name="own-base" time="0.123" />
    <testcase classname="peft-padded-embedding-shrunk" name="fixed" time="0.565" />
  </testsuite>
  <testsuite name="peft-zero3-empty-modules" tests="4" time="1.181" failures="0" errors="0" skipped="0">
    <testcase classname="peft-zero3-empty-modules" name="lm-head" time="0.285" />
    <testcase classname="peft-zero3-empty-modules" name="lora-only" time="0.293" />
    <testcase classname="peft-zero3-empty-modules" name="gathered" time="0.285" />
    <testcase classname="peft-zero3-empty-modules" name="fixed" time="0.318" />
  </testsuite>
  <testsuite name="sat-split-glm130b" tests="3" time="0.608" failures="0" errors="0" skipped="0">
    <testcase classname="sat-split-glm130b" name="glm130b" time="0.209" />
    <testcase classname="sat-split-glm130b" name="generic" time="0.19" />
    <testcase classname="sat-split-glm130b" name="strides" time="0.209" />
  </testsuite>
  <testsuite name="swift-zero2-resume" tests="3" time="4.750" failures="0" errors="0" skipped="0">
    <testcase classname="swift-zero2-resume" name="resume" time="1.664" />
    <testcase classname="swift-zero2-resume" name="no-plora" time="1.341" />
    <testcase classname="swift-zero2-resume" name="frozen-base" time="1.745" />
  </testsuite>
  <testsuite name="torch-dcp-frozen-state-lost" tests="3" time="0.319" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-frozen-state-lost" name="frozen" time="0.126" />
    <testcase classname="torch-dcp-frozen-state-lost" name="plain" time="0.093" />
    <testcase classname="torch-dcp-frozen-state-lost" name="unfrozen-for-load" time="0.1" />
  </testsuite>
  <testsuite name="torch-dcp-state-dict-steps" tests="3" time="0.161" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-state-dict-steps" name="before-first-step" time="0.092" />
    <testcase classname="torch-dcp-state-dict-steps" name="after-first-step" time="0.043" />
    <testcase classname="torch-dcp-state-dict-steps" name="cleared" time="0.026" />
  </testsuite>
  <testsuite name="transformers-best-model-deadlock" tests="3" time="24.399" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-best-model-deadlock" name="slow-writer" time="20.082" />
    <testcase classname="transformers-best-model-deadlock" name="slow-reader" time="2.188" />
    <testcase classname="transformers-best-model-deadlock" name="fixed" time="2.129" />
  </testsuite>
  <testsuite name="transformers-grad-accumulation" tests="3" time="2.820" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-grad-accumulation" name="unequal-rows" time="1.385" />
    <testcase classname="transformers-grad-accumulation" name="equal-rows" time="0.112" />
    <testcase classname="transformers-grad-accumulation" name="fixed" time="1.323" />
  </testsuite>
  <testsuite name="transformers-resume-data-order" tests="4" time="1.053" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-resume-data-order" name="second-epoch" time="0.287" />
    <testcase classname="transformers-resume-data-order" name="first-epoch" time="0.369" />
    <testcase classname="transformers-resume-data-order" name="fixed" time="0.193" />
    <testcase classname="transformers-resume-data-order" name="newer-accelerate" time="0.204" />
  </testsuite>
</testsuites>
