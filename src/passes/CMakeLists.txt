outpace_module(passes outpace_reference)
outpace_tests(passes outpace_passes)
