"""What a job's model is: its files, config, tokenizer and adapter. No weights are loaded."""
