"""One actor holds one engine, draws samples and writes them to staging."""
