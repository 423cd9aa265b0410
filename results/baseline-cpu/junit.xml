<?xml version="1.0" encoding="utf-8"?>
<testsuites name="shardcase" tests="90" time="131.393" failures="0" errors="0" skipped="0">
  <testsuite name="accelerate-skip-batches-epoch" tests="4" time="1.401" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-skip-batches-epoch" name="second-epoch" time="1.2" />
    <testcase classname="accelerate-skip-batches-epoch" name="first-epoch" time="0.059" />
    <testcase classname="accelerate-skip-batches-epoch" name="set-again" time="0.063" />
    <testcase classname="accelerate-skip-batches-epoch" name="fixed" time="0.079" />
  </testsuite>
  <testsuite name="accelerate-tied-weights-load" tests="4" time="6.965" failures="0" errors="0" skipped="0">
    <testcase classname="accelerate-tied-weights-load" name="tied" time="3.614" />
    <testcase classname="accelerate-tied-weights-load" name="untied" time="0.058" />
    <testcase classname="accelerate-tied-weights-load" name="pickled" time="0.074" />
    <testcase classname="accelerate-tied-weights-load" name="fixed" time="3.219" />
  </testsuite>
  <testsuite name="colossalai-chatglm-multi-query" tests="3" time="1.638" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-multi-query" name="multi-query" time="0.531" />
    <testcase classname="colossalai-chatglm-multi-query" name="multi-head" time="0.655" />
    <testcase classname="colossalai-chatglm-multi-query" name="regrouped" time="0.452" />
  </testsuite>
  <testsuite name="colossalai-chatglm-policy" tests="4" time="2.956" failures="0" errors="0" skipped="0">
    <testcase classname="colossalai-chatglm-policy" name="rpc-worker" time="0.714" />
    <testcase classname="colossalai-chatglm-policy" name="engine" time="0.699" />
    <testcase classname="colossalai-chatglm-policy" name="llama" time="0.824" />
    <testcase classname="colossalai-chatglm-policy" name="shardformer" time="0.719" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-adam-lost" tests="3" time="0.928" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage0" time="0.324" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="stage1" time="0.333" />
    <testcase classname="deepspeed-bf16-stage0-adam-lost" name="fixed" time="0.271" />
  </testsuite>
  <testsuite name="deepspeed-bf16-stage0-load" tests="4" time="0.705" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-bf16-stage0-load" name="weights-only" time="0.151" />
    <testcase classname="deepspeed-bf16-stage0-load" name="with-optimizer" time="0.162" />
    <testcase classname="deepspeed-bf16-stage0-load" name="stage1" time="0.179" />
    <testcase classname="deepspeed-bf16-stage0-load" name="fixed" time="0.213" />
  </testsuite>
  <testsuite name="deepspeed-reordered-parameters" tests="3" time="15.541" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-reordered-parameters" name="reordered" time="12.912" />
    <testcase classname="deepspeed-reordered-parameters" name="same-order" time="1.151" />
    <testcase classname="deepspeed-reordered-parameters" name="universal" time="1.478" />
  </testsuite>
  <testsuite name="deepspeed-universal-frozen-skipped" tests="3" time="2.586" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-frozen-skipped" name="universal" time="1.233" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="direct" time="0.666" />
    <testcase classname="deepspeed-universal-frozen-skipped" name="module-loaded" time="0.687" />
  </testsuite>
  <testsuite name="deepspeed-universal-multi-node" tests="3" time="2.718" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-multi-node" name="two-nodes" time="0.805" />
    <testcase classname="deepspeed-universal-multi-node" name="one-node" time="0.945" />
    <testcase classname="deepspeed-universal-multi-node" name="fixed" time="0.968" />
  </testsuite>
  <testsuite name="deepspeed-universal-zero3-groups" tests="5" time="3.821" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-universal-zero3-groups" name="two-groups" time="0.529" />
    <testcase classname="deepspeed-universal-zero3-groups" name="sub-groups" time="0.644" />
    <testcase classname="deepspeed-universal-zero3-groups" name="one-group" time="0.843" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed" time="0.962" />
    <testcase classname="deepspeed-universal-zero3-groups" name="fixed-sub-groups" time="0.843" />
  </testsuite>
  <testsuite name="deepspeed-warmup-group-lr" tests="3" time="0.196" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-warmup-group-lr" name="from-optimizer" time="0.099" />
    <testcase classname="deepspeed-warmup-group-lr" name="listed" time="0.048" />
    <testcase classname="deepspeed-warmup-group-lr" name="fixed" time="0.049" />
  </testsuite>
  <testsuite name="deepspeed-zero-to-fp32-garbage" tests="4" time="1.395" failures="0" errors="0" skipped="0">
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="to-file" time="0.371" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="in-memory" time="0.315" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="one-shard" time="0.351" />
    <testcase classname="deepspeed-zero-to-fp32-garbage" name="fixed" time="0.358" />
  </testsuite>
  <testsuite name="glm130b-int4-mp2" tests="8" time="22.582" failures="0" errors="0" skipped="0">
    <testcase classname="glm130b-int4-mp2" name="tiny" time="1.503" />
    <testcase classname="glm130b-int4-mp2" name="wrong-degree" time="1.593" />
    <testcase classname="glm130b-int4-mp2" name="wrong-format" time="0.574" />
    <testcase classname="glm130b-int4-mp2" name="full-size" time="8.071" />
    <testcase classname="glm130b-int4-mp2" name="full-size-mp4" time="5.822" />
    <testcase classname="glm130b-int4-mp2" name="reported-release" time="1.219" />
    <testcase classname="glm130b-int4-mp2" name="matching" time="0.853" />
    <testcase classname="glm130b-int4-mp2" name="converted" time="2.947" />
  </testsuite>
  <testsuite name="lightning-unsized-val-resume" tests="4" time="1.349" failures="0" errors="0" skipped="0">
    <testcase classname="lightning-unsized-val-resume" name="unsized" time="0.28" />
    <testcase classname="lightning-unsized-val-resume" name="sized" time="0.405" />
    <testcase classname="lightning-unsized-val-resume" name="other-step" time="0.416" />
    <testcase classname="lightning-unsized-val-resume" name="fixed" time="0.248" />
  </testsuite>
  <testsuite name="peft-fsdp-wrap-policy" tests="4" time="0.585" failures="0" errors="0" skipped="0">
    <testcase classname="peft-fsdp-wrap-policy" name="undeclared" time="0.245" />
    <testcase classname="peft-fsdp-wrap-policy" name="declared" time="0.08" />
    <testcase classname="peft-fsdp-wrap-policy" name="variable" time="0.048" />
    <testcase classname="peft-fsdp-wrap-policy" name="fixed" time="0.212" />
  </testsuite>
  <testsuite name="peft-padded-embedding-shrunk" tests="4" time="4.260" failures="0" errors="0" skipped="0">
    <testcase classname="peft-padded-embedding-shrunk" name="padded" time="1.783" />
    <testcase classname="peft-padded-embedding-shrunk" name="unpadded" time="0.42" />
    <testcase classname="peft-padded-embedding-shrunk" name="own-base" time="0.363" />
    <testcase classname="peft-padded-embedding-shrunk" name="fixed" time="1.694" />
  </testsuite>
  <testsuite name="peft-zero3-empty-modules" tests="4" time="3.121" failures="0" errors="0" skipped="0">
    <testcase classname="peft-zero3-empty-modules" name="lm-head" time="0.704" />
    <testcase classname="peft-zero3-empty-modules" name="lora-only" time="0.639" />
    <testcase classname="peft-zero3-empty-modules" name="gathered" time="0.967" />
    <testcase classname="peft-zero3-empty-modules" name="fixed" time="0.811" />
  </testsuite>
  <testsuite name="sat-split-glm130b" tests="3" time="1.321" failures="0" errors="0" skipped="0">
    <testcase classname="sat-split-glm130b" name="glm130b" time="0.494" />
    <testcase classname="sat-split-glm130b" name="generic" time="0.345" />
    <testcase classname="sat-split-glm130b" name="strides" time="0.482" />
  </testsuite>
  <testsuite name="swift-zero2-resume" tests="4" time="19.665" failures="0" errors="0" skipped="0">
    <testcase classname="swift-zero2-resume" name="resume" time="5.335" />
    <testcase classname="swift-zero2-resume" name="no-plora" time="5.11" />
    <testcase classname="swift-zero2-resume" name="frozen-base" time="4.669" />
    <testcase classname="swift-zero2-resume" name="fixed" time="4.551" />
  </testsuite>
  <testsuite name="torch-dcp-frozen-state-lost" tests="3" time="0.958" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-frozen-state-lost" name="frozen" time="0.485" />
    <testcase classname="torch-dcp-frozen-state-lost" name="plain" time="0.183" />
    <testcase classname="torch-dcp-frozen-state-lost" name="unfrozen-for-load" time="0.29" />
  </testsuite>
  <testsuite name="torch-dcp-state-dict-steps" tests="3" time="0.200" failures="0" errors="0" skipped="0">
    <testcase classname="torch-dcp-state-dict-steps" name="before-first-step" time="0.092" />
    <testcase classname="torch-dcp-state-dict-steps" name="after-first-step" time="0.056" />
    <testcase classname="torch-dcp-state-dict-steps" name="cleared" time="0.052" />
  </testsuite>
  <testsuite name="transformers-best-model-deadlock" tests="3" time="25.045" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-best-model-deadlock" name="slow-writer" time="20.118" />
    <testcase classname="transformers-best-model-deadlock" name="slow-reader" time="2.574" />
    <testcase classname="transformers-best-model-deadlock" name="fixed" time="2.353" />
  </testsuite>
  <testsuite name="transformers-grad-accumulation" tests="3" time="7.884" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-grad-accumulation" name="unequal-rows" time="3.765" />
    <testcase classname="transformers-grad-accumulation" name="equal-rows" time="0.22" />
    <testcase classname="transformers-grad-accumulation" name="fixed" time="3.899" />
  </testsuite>
  <testsuite name="transformers-resume-data-order" tests="4" time="3.573" failures="0" errors="0" skipped="0">
    <testcase classname="transformers-resume-data-order" name="second-epoch" time="0.872" />
    <testcase classname="transformers-resume-data-order" name="first-epoch" time="1.237" />
    <testcase classname="transformers-resume-data-order" name="fixed" time="0.781" />
    <testcase classname="transformers-resume-data-order" name="newer-accelerate" time="0.683" />
  </testsuite>
</testsuites>
