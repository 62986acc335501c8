class Scripted:
    """Gives these answers in turn, to AWS calls and Kubernetes requests alike."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def call(self, *arguments, **parameters):
        self.asked.append(parameters)
        if isinstance(answer := self.answers.pop(0), Exception):
            raise answer
        return answer

    def request(self, method, path, query=None, body=None):
        return self.call(**query or {})
