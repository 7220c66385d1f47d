"""The constants that the matching kernels share with their wrappers."""

MAX_FEATURES_PER_CHARACTER = 3  # A word of one Chinese character yields a unigram, a bigram and the word itself.
CHARACTER_TABLE_SIZE = 256  # The edit distance looks characters up by their lowest byte.
CODE_NGRAM = 1  # The flag of an n-gram of a word with a digit,
CODE_WORD = 2  # and that of such a word itself, in a text of several words.
