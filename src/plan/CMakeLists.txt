outpace_module(plan outpace_region)
outpace_tests(plan outpace_test_support)
