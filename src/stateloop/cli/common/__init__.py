"""What several verbs share. `options` and `output` load nothing heavy, so a verb may import them at its top."""
