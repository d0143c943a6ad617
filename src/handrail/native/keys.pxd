# The tags of all keys in the engine's shared `Table`s, which hold values of many types.
#
# A key is three words. The first is a tag, or `tagged(tag, number)`, so keys with different tags
# never collide, and a tag fixes the type of its value. Each line gives a key's numbers and value.

cdef enum:
    # In `Arena.known`, for one grammar.
    PUSHED = 1        # address of a term or a State, id of the stack below, place in Words: Stack
    MERGED_STACKS     # number of members, two hashes of their ids: Stack
    RESOLVED          # stack id: Stack
    REWRITTEN         # stack id, byte or token's end: Stack
    SUCCESSOR         # stack id, token: Stack
    EXPANSION         # address of a term, index: Term
    PART              # address of a term or a State, place in Words: Part
    COUNTDOWN         # tokens left: Countdown
    FORCED_TOKENS     # stack id, previous token plus one: list of tokens

    # In `Quotients.known`, for all grammars on one vocabulary.
    BY_LEXEME         # openers, frontier, state id: Quotient
    BY_SHARED         # address of a Deferred's key, frontier: what it does to the frontier
    BY_BYTE           # frontier, byte: Quotient
    BY_ENDING         # frontier, state id: list of (TokenSet, the text that then ends the lexeme)
    COMMON_NODES      # two frontiers: the frontier of the nodes in both
    MERGED_TOKENS     # ids of two bitmasks: TokenSet
    WITH_QUOTED       # id of a bitmask, address of a quotient of the quoted tokens: TokenSet
    SLICE             # state id, whether it is for the root: Slice
    LONGEST_OF_KINDS  # three words of kinds: int
    TARGET_KINDS      # regex id: list of (target, the kinds that lead to it)
    CAN_GROW          # regex id: bool
    BY_LENGTH         # address of a Quotient, least and most length: (Quotient, the first)
    NEAR_BOUND        # address of a Quotient, length: (Ints of its longer tokens, a dict, it)
    FIRST_EQUAL       # address of a Quotient: (the first that is equal to it, it)
    BY_CONTENT        # hash of the tokens inside, leftover: Quotient
    BY_STRUCTURE      # openers, encoding: dict from the structure of an expression to Quotient
    CLASS_TRIES       # 1 for JSON strings, 0 for plain text: all of `masks/class_tries`
    NEEDED_KINDS      # regex id: Slice

    # In `SliceTokens.known`.
    SLICE_TOKENS      # frontier, id of the tokens outside the slice, length: TokenSet
    OUTSIDE_KINDS     # three words of kinds: TokenSet
    LATER_OUTSIDE_KINDS  # the same, for the characters after a token's first: TokenSet
    SECOND_TOKENS     # frontier: TokenSet


cdef inline unsigned long long tagged(int tag, unsigned long long number) noexcept:
    """`number` has at most 56 bits."""
    return number << 8 | tag


cdef inline unsigned long long tagged_object(int tag, object value) noexcept:
    """By its address. Invariant: the table's owner keeps `value` alive."""
    return tagged(tag, <size_t><void*>value)
