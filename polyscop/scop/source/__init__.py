"""The source level: a SCoP with the statements, loop variables, arrays and scalars that the user wrote.

It is derived from the IR level in two steps. The first makes the *executable* model, in which statements
and variables are the source's, while loops still count from 0. The second only changes coordinates.

    syntax, files   where the statements of the source's files are, and what they mention
    spots           which of them each instruction belongs to
    variables       the source's variables, from debug info
    pieces, folded  the blocks, cut at the statements' ends
    flow, cells     from SSA values back to variables
    references      the text of each load and store
    executable      the first step's result
    arrays, view    the second step, with `subscripts` and `order`
"""
