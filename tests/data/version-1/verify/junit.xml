<?xml version="1.0" encoding="utf-8"?>
<testsuites name="shardcase" tests="3" time="6.060" failures="2" errors="0" skipped="0">
  <testsuite name="train.py" tests="3" time="6.060" failures="2" errors="0" skipped="0">
    <testcase classname="train.py" name="2:" time="5.34" />
    <testcase classname="train.py" name="2: --sum" time="0.61">
      <failure message="diverges at step 0, in the gradient of 2.bias, on ranks 0-1">diverges at step 0, in the gradient of 2.bias, on ranks 0-1
error 1, tolerance 1e-05.
Every gradient is 2 times the reference's. 2 is the world size: a sum stands where a mean belongs. The modules' outputs agree.</failure>
    </testcase>
    <testcase classname="train.py" name="2: --crash" time="0.11">
      <failure message="failed: '2: --crash' stopped on rank 0: AssertionError: the heads do not divide by the ranks">failed: '2: --crash' stopped on rank 0: AssertionError: the heads do not divide by the ranks
Traceback (most recent call last):
  File "&lt;tmp&gt;/safe-frozen/train.py", line 10, in &lt;module&gt;
    assert ranks == 1 or "--crash" not in sys.argv, "the heads do not divide by the ranks"
                         ^^^^^^^^^^^^^^^^^^^^^^^^^
AssertionError: the heads do not divide by the ranks</failure>
    </testcase>
  </testsuite>
</testsuites>
