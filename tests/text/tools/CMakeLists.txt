tenon_test(reply_parser tenon_tools)
