"""The corpora of sentences that the raters learn from and the rewriter is tested on."""
