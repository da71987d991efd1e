def brevity(text):
    return -len(text)


def starts_alike(answer, gold):
    return answer[:3] == gold.lower()[:3]
