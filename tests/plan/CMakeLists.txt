tenon_test(plan tenon_plan)
