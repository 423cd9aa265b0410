<?xml version="1.0" encoding="utf-8"?>
<testsuites name="shardcase" tests="4" time="0.551" failures="0" errors="0" skipped="0">
  <testsuite name="row-parallel" tests="2" time="0.460" failures="0" errors="0" skipped="0">
    <testcase classname="row-parallel" name="forgotten" time="0.399" />
    <testcase classname="row-parallel" name="reduced" time="0.061" />
  </testsuite>
  <testsuite name="widths" tests="2" time="0.091" failures="0" errors="0" skipped="0">
    <testcase classname="widths" name="wider" time="0.04" />
    <testcase classname="widths" name="same" time="0.051" />
  </testsuite>
</testsuites>
